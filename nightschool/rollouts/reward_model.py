"""A Hugging Face reward model: a sequence classifier with one output."""

from collections.abc import Sequence
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import choose_device, compute_dtype, without_cudnn_attention
from nightschool.types.message import as_transcript
from nightschool.types.problem import Problem
from nightschool.types.reasoning import broken_up, split_reasoning


class RewardModel:
    def __init__(self, checkpoint: Checkpoint, runtime: RuntimeSettings) -> None:
        device = choose_device(runtime)
        self._tokenizer, self._model = _load(checkpoint, compute_dtype(device))
        self._model.to(device)
        config = self._model.config.get_text_config()
        # A decoder finds each row's last token by the pad token, so without one it cannot batch.
        self._padding: int | None = getattr(config, "pad_token_id", None)
        self._batch_size = 1 if self._padding is None else runtime.micro_batch_size
        limit = self._tokenizer.model_max_length
        self._context = min(limit, getattr(config, "max_position_embeddings", None) or limit)
        added = self._tokenizer.added_tokens_decoder.values()
        self._control = [token.content for token in added if token.special]

    def __call__(self, problems: Sequence[Problem], responses: Sequence[str]) -> list[float]:
        """The model's score for each question with its answer, the reasoning left out."""
        answers = [split_reasoning(response)[1].strip() for response in responses]
        pairs = list(zip((as_transcript(each.messages) for each in problems), answers, strict=True))
        rows = {pair: self._encode(*map(self._as_text, pair)) for pair in dict.fromkeys(pairs)}
        by_length = sorted(rows, key=lambda pair: len(rows[pair]["input_ids"]))
        scores: dict[tuple[str, str], float] = {}
        for start in range(0, len(by_length), self._batch_size):
            batch = by_length[start : start + self._batch_size]
            scores.update(zip(batch, self._score([rows[pair] for pair in batch]), strict=True))
        return [scores[pair] for pair in pairs]

    def _encode(self, question: str, answer: str) -> dict[str, list[int]]:
        """Tokenize an exchange. One that is too long loses its start, since the answer is last."""
        tokenizer = self._tokenizer
        limits = {"truncation": True, "max_length": min(self._context, 2**31)}
        if not tokenizer.chat_template:
            return dict(tokenizer(question, answer, return_attention_mask=True, **limits))
        turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        text = tokenizer.apply_chat_template(turns, tokenize=False)
        return dict(tokenizer(text, add_special_tokens=False, return_attention_mask=True, **limits))

    @torch.no_grad()
    @without_cudnn_attention()
    def _score(self, rows: Sequence[dict[str, list[int]]]) -> list[float]:
        inputs = {
            name: torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(row[name]) for row in rows],
                batch_first=True,
                padding_value=(self._padding or 0) if name == "input_ids" else 0,
            ).to(self._model.device)
            for name in rows[0]
        }
        scores: list[float] = self._model(**inputs).logits[:, 0].float().tolist()
        return scores

    def _as_text(self, text: str) -> str:
        """Break up control tokens, so that a policy cannot inject turns to raise its score."""
        return broken_up(text, self._control)


def _load(checkpoint: Checkpoint, dtype: torch.dtype) -> tuple[Any, Any]:
    cure = "Name a sequence classifier with one output, as TRL's RewardTrainer saves."
    checkpoint.fetch_tokenizer()
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            checkpoint.location,
            revision=checkpoint.revision,
            truncation_side="left",
            trust_remote_code=False,
        )
        model, loading = AutoModelForSequenceClassification.from_pretrained(
            checkpoint.folder(), dtype=dtype, output_loading_info=True, trust_remote_code=False
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"{checkpoint.location} does not load: {error} {cure}") from error
    if missing := sorted(loading["missing_keys"]):
        raise InputError(f"{checkpoint.location} is no reward model: it lacks {missing[0]}. {cure}")
    if (outputs := model.config.num_labels) != 1:
        raise InputError(f"{checkpoint.location} has {outputs} outputs. {cure}")
    return tokenizer, model
