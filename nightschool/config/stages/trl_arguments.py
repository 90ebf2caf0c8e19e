"""The arguments of TRL's trainers that a stage's `trl` may set, and why the others are refused.

Nightschool batches, packs, saves and evaluates by itself, so TRL would accept most of its arguments
and then ignore them. The rest are listed here, which also spares `set` the import of torch. A test
holds each to TRL's configuration, and shows that it changes the result.
"""

import difflib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    TypeAdapter,
    ValidationError,
)

Loss = Literal["text", "logits", "on_policy", "dpo", "scorer", "grpo"]
"""What a stage trains on. `text` is SFT's cross-entropy, which distillation can use too."""

_Fraction = Annotated[float, Field(ge=0, lt=1)]
_COMMON = {
    "max_grad_norm": NonNegativeFloat,
    "adam_beta1": _Fraction,
    "adam_beta2": _Fraction,
    "adam_epsilon": PositiveFloat,
    "run_name": str,
}
_NOISE = {"neftune_noise_alpha": PositiveFloat}

PASSED: Mapping[Loss, Mapping[str, Any]] = {
    "text": _COMMON | _NOISE | {"loss_type": Literal["nll", "dft"]},
    "logits": _COMMON | _NOISE,
    "on_policy": _COMMON,
    "dpo": _COMMON,
    "scorer": _COMMON,
    "grpo": _COMMON | {"epsilon": PositiveFloat, "epsilon_high": PositiveFloat},
}

_SETTINGS = {
    "learning_rate": "learning_rate",
    "weight_decay": "weight_decay",
    "warmup_steps warmup_ratio": "warmup",
    "lr_scheduler_*": "schedule",
    "optim optim_*": "optimizer",
    "num_train_epochs max_steps": "epochs steps",
    "max_length max_seq_length truncation_mode": "max_length",
    "max_completion_length": "max_tokens",
    "eval_* do_eval": "dev_every",
    "load_best_model_at_end metric_for_best_model greater_is_better": "keep dev_every",
    "peft_config": "lora",
    "beta": "beta kl",
    "temperature": "temperature",
    "loss_type": "method loss",
    "importance_sampling_level scale_rewards": "method",
    "label_smoothing": "label_smoothing",
    "center_rewards_coefficient": "center",
    "loss_weights": "label_weight",
    "num_generations": "rollouts",
    "num_iterations": "updates",
    "top_entropy_quantile": "top_entropy",
    "seed data_seed": "seed",
    "per_device_*_batch_size auto_find_batch_size": "runtime.micro_batch_size",
    "gradient_accumulation_steps": "batch_size problems_per_step",
    "gradient_checkpointing*": "runtime.gradient_checkpointing",
    "use_cpu bf16* fp16*": "runtime.device",
    "fsdp* deepspeed ddp_* parallelism_config": "runtime.training",
    "use_vllm vllm_*": "runtime.vllm",
    "report_to": "runtime.report_to",
    "save_* resume_from_checkpoint": "runtime.checkpoint_minutes",
    "output_dir push_to_hub hub_*": "release.store",
    "chat_template_path eos_token": "prompt.chat_template",
    "chat_template_kwargs": "prompt.template_options",
}
"""Patterns of TRL's names, and the settings that decide those things here."""


def argument_fault(name: str, value: object, loss: Loss, settings: Mapping[str, Any]) -> str | None:
    """What is wrong with an argument, in a section that has these `settings`."""
    passed = PASSED[loss]
    if name in passed:
        strict = ConfigDict(strict=True, allow_inf_nan=False)
        try:
            TypeAdapter(passed[name], config=strict).validate_python(value)
        except ValidationError as error:
            return f"trl.{name} is {value!r}, and {error.errors()[0]['msg'].removeprefix('Input ')}"
        return None
    for patterns, ours in _SETTINGS.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
            for setting in ours.split():
                if setting in settings:
                    return f"trl.{name} is Nightschool's to set. Use this stage's {setting}"
                if "." in setting or setting == "seed":
                    return f"trl.{name} is Nightschool's to set. See the setting {setting}"
    fault = f"trl.{name} is not an argument of TRL's that takes effect here"
    if close := difflib.get_close_matches(name, passed, n=1, cutoff=0.7):
        return f"{fault}. Perhaps you meant {close[0]}"
    return f"{fault}. Those are {', '.join(passed)}"
