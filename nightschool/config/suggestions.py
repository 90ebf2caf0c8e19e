"""Suggesting the setting that the user meant by a key that does not exist."""

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel

Place = tuple[str, ...]
"""A setting's keys from the top of params.yaml, such as `("sft", "lora", "rank")`."""

MOST_SUGGESTED = 5

_ALIASES = {
    "learning_rate": "lr actor_lr",
    "epochs": "num_train_epochs num_epochs n_epochs total_epochs max_epochs max_steps steps",
    "steps": "max_steps num_steps total_steps total_training_steps epochs num_train_epochs",
    "problems_per_step": "train_batch_size batch_size",
    "batch_size": "train_batch_size global_batch_size",
    "micro_batch_size": "per_device_train_batch_size micro_batch_size_per_gpu "
    "ppo_micro_batch_size_per_gpu gradient_accumulation_steps",
    "max_tokens": "max_new_tokens max_completion_length max_completion_tokens "
    "max_response_length response_length max_length",
    "max_length": "max_seq_length max_seq_len max_len cutoff_len sequence_len max_tokens",
    "rollouts": "num_generations group_size n samples",
    "samples": "n num_samples n_samples num_generations num_return_sequences",
    "updates": "num_iterations ppo_epochs",
    "kl": "beta kl_coef kl_loss_coef",
    "method": "loss_type algorithm adv_estimator",
    "loss": "loss_type",
    "entropy_bonus": "entropy_coef entropy_coeff",
    "dev_every": "eval_steps test_freq",
    "lora": "peft peft_config use_peft use_lora adapter",
    "rank": "r lora_r lora_rank",
    "alpha": "lora_alpha",
    "name": "model_name model_name_or_path model_id base_model pretrained path",
    "system": "system_prompt system_message",
    "sources": "dataset datasets dataset_name data_files train_files files",
    "path": "file dataset dataset_name",
    "cap": "limit max_samples max_rows",
    "question": "prompt prompt_key input",
    "answer": "target label ground_truth",
    "dev": "val valid validation eval",
    "report_to": "logger",
    "evaluate": "eval",
    "rl": "grpo ppo",
    "prefer": "dpo",
}
"""For each of our keys, what TRL, verl and the like call it. The first that a section has wins."""


def suggestion(settings: type[BaseModel], location: Sequence[int | str]) -> str:
    """A sentence that cures the unknown key at the end of `location`, as pydantic reports it."""
    *section, key = map(str, location)
    model = _model_at(settings, section)
    known = list(model.model_fields)
    key = re.sub(r"[\s-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key)).lower()
    names = [key, *(name for name, others in _ALIASES.items() if key in others.split())]

    guesses = (
        [name for name in names if name in known][:1],
        [".".join((*section, *place)) for place in _named(model, names)],
        difflib.get_close_matches(key, known, n=1, cutoff=0.85),
        [".".join(place) for place in _named(settings, names)],
        [name for name in known if _abbreviates(key, name)],
        difflib.get_close_matches(key, known, n=1, cutoff=0.65),
    )
    if meant := next(filter(None, guesses), [])[:MOST_SUGGESTED]:
        return f"Did you mean {' or '.join(meant)}?"
    return f"The choices are {', '.join(known)}."


def _abbreviates(key: str, name: str) -> bool:
    """Whether the key is the name's initials, its start or one of its words."""
    words = name.split("_")
    if len(words) > 1 and key == "".join(word[0] for word in words):
        return True
    return len(key) > 2 and (name.startswith(key) or key in words)


def _named(model: type[BaseModel], names: list[str]) -> list[Place]:
    """The least nested places under `model` of the first of `names` that it has anywhere."""
    places = list(_places(model))
    for name in names:
        if found := [place for place in places if place[-1] == name]:
            depth = min(map(len, found))
            return [place for place in found if len(place) == depth]
    return []


def _places(model: type[BaseModel]) -> Iterator[Place]:
    for name, field in model.model_fields.items():
        yield (name,)
        for steps, inner in _models_in(field.annotation):
            yield from ((name, *steps, *place) for place in _places(inner))


def _model_at(model: type[BaseModel], section: Sequence[str]) -> type[BaseModel]:
    if not section or section[0] not in model.model_fields:
        return model
    for steps, inner in _models_in(model.model_fields[section[0]].annotation):
        return _model_at(inner, section[1 + len(steps) :])
    return model


def _models_in(annotation: Any) -> Iterator[tuple[Place, type[BaseModel]]]:
    """Each section that a field can hold, with the list index or the key that leads to it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield (), annotation
    step = {list: ("0",), dict: ("NAME",)}.get(get_origin(annotation), ())
    for argument in get_args(annotation):
        yield from (((*step, *steps), model) for steps, model in _models_in(argument))
