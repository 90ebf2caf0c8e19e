"""A scorer's model: a sequence classifier, or a language model that says Yes or No."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import extract_model_from_parallel
from safetensors import SafetensorError
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.batches import batches
from nightschool.core.errors import InputError, NightschoolError
from nightschool.models.chat.chat_template import NO_LOSS
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.chunked_logits import map_logits
from nightschool.models.context import context_length
from nightschool.models.device import choose_device, compute_dtype, without_cudnn_attention
from nightschool.models.io import load_model, round_weights, save_model, write_model
from nightschool.models.onednn import onednn_linear
from nightschool.models.packing import labelled_tokens, with_shared_prefixes
from nightschool.models.scorer_format import CONFIG_KEY, ScorerFormat, ScorerInput

TOKENS_IN_A_PASS = {"cpu": 1024, "cuda": 8192}
"""Counted before prefixes are shared. On a CPU, attention over a longer packed row is slower."""

ROWS_IN_A_PASS = 64


class ScorerModel:
    """A saved scorer, loaded for inference."""

    def __init__(
        self, checkpoint: Checkpoint, form: ScorerFormat, runtime: RuntimeSettings
    ) -> None:
        self._form, self._device = form, choose_device(runtime)
        load = _load_classifier if form.description.is_classifier else load_model
        self._model = load(checkpoint, self._device, compute_dtype(self._device)).eval()

    @torch.no_grad()
    @without_cudnn_attention()
    def log_odds(self, inputs: Sequence[ScorerInput]) -> list[list[float]]:
        """For each position of each input, the log-odds that the response is right so far."""
        context = context_length(self._model.config)
        inputs = [_within(context, each) for each in inputs]
        most = TOKENS_IN_A_PASS.get(self._device.type, TOKENS_IN_A_PASS["cpu"])
        found: dict[ScorerInput, list[float]] = {}
        # Sorted, so that the inputs with one prompt are in one pass, and share it.
        rows = sorted(set(inputs))
        with onednn_linear(self._model):
            for batch in batches(rows, lambda row: max(len(row.tokens) / most, 1 / ROWS_IN_A_PASS)):
                every = scorer_logits(self._model, self._form, batch, self._device)
                logits = every.split([len(row.positions) for row in batch])
                found.update(zip(batch, (each.tolist() for each in logits), strict=True))
        return [found[each] for each in inputs]


def as_classifier(model: PreTrainedModel, pad_token: int) -> PreTrainedModel:
    """The language model with one output in place of its head. That output starts at 0."""
    config = deepcopy(model.config)
    config.num_labels, config.pad_token_id = 1, pad_token
    try:
        with torch.device("meta"):
            classifier: Any = AutoModelForSequenceClassification.from_config(config)
        width = classifier.score.in_features
    except (AttributeError, ValueError):
        raise InputError(
            f"transformers has no sequence classifier for {config.model_type} models. Set "
            "scorer.kind to generative or process, or name another scorer.model."
        ) from None
    setattr(classifier, classifier.base_model_prefix, model.base_model)
    classifier.score.weight = torch.nn.Parameter(torch.zeros(1, width))
    classified: PreTrainedModel = classifier
    return classified


def scorer_logits(
    model: Any, form: ScorerFormat, batch: Sequence[ScorerInput], device: torch.device
) -> Tensor:
    """The log-odds at each position of each input, in order."""
    if form.description.is_classifier:
        return _classifier_logits(model, batch, device)
    return _verdict_logits(model, form, batch, device)


def _verdict_logits(
    model: Any, form: ScorerFormat, batch: Sequence[ScorerInput], device: torch.device
) -> Tensor:
    """The logit of Yes less that of No, and a multiple of the least log-probability so far."""
    # Logits are computed only before a labelled token, so one more follows each row.
    ids, real = _padded([(*row.tokens, 0) for row in batch], device)
    columns, starts = torch.arange(ids.size(1)), torch.tensor([[row.start] for row in batch])
    labels = ids.where(real & (columns >= starts).to(device), NO_LOSS)
    inputs = {"input_ids": ids, "attention_mask": real, "labels": labels}
    tokens, yes, no = labelled_tokens(inputs), form.verdict_token(True), form.verdict_token(False)

    def measure(logits: Tensor, part: slice) -> Tensor:
        logps = logits.float().log_softmax(-1)
        chosen = logps.gather(-1, tokens[part, None])[:, 0]
        return torch.stack([logps[:, yes] - logps[:, no], chosen], dim=1)

    figures = map_logits(model, inputs, measure).split([len(r.tokens) + 1 - r.start for r in batch])
    scores = []
    for row, (verdicts, logps) in zip(batch, (each.T for each in figures), strict=True):
        least = torch.cat([logps.new_zeros(1), logps[:-1]]).cummin(0).values
        read = [position + 1 - row.start for position in row.positions]
        scores.append((verdicts + form.description.likelihood * least)[read])
    return torch.cat(scores)


def _classifier_logits(model: Any, batch: Sequence[ScorerInput], device: torch.device) -> Tensor:
    inner = extract_model_from_parallel(model)
    ids, real = _padded([row.tokens for row in batch], device)
    last = ids.new_tensor([row.positions[0] for row in batch])
    every = torch.arange(len(batch), device=device)
    inputs, rows, columns = with_shared_prefixes(inner.config, ids, real, every, last)

    def at_positions(_: object, __: object, logits: Tensor) -> Tensor:
        # The model goes on to pick one token's output, so every token's is made to hold them all.
        # That keeps the result inside the forward pass, which DDP and FSDP need.
        return logits[rows, columns, 0].expand(*logits.shape[:2], -1)

    with inner.score.register_forward_hook(at_positions):
        logits: Tensor = model(**inputs, use_cache=False).logits[0]
    return logits.float()


def save_scorer(model: Any, form: ScorerFormat, folder: Path, dtype: torch.dtype) -> None:
    setattr(model.config, CONFIG_KEY, form.description.model_dump())
    if not form.description.is_classifier:
        save_model(model, form.chat, folder, dtype)
        return
    round_weights(model, dtype)
    write_model(model, form.chat, folder)
    saved = Checkpoint(str(folder), None, content="")
    if not torch.equal(
        _load_classifier(saved, model.device, dtype).score.weight, model.score.weight
    ):
        raise NightschoolError(f"The scorer saved in {folder} does not read back.")


def _load_classifier(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> Any:
    try:
        model, loading = AutoModelForSequenceClassification.from_pretrained(
            checkpoint.folder(), dtype=dtype, output_loading_info=True, trust_remote_code=False
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"The scorer {checkpoint.location} does not load: {error}") from error
    if missing := sorted(loading["missing_keys"]):
        raise InputError(f"The scorer {checkpoint.location} lacks {missing[0]}. Put back a copy.")
    return model.to(device)


def _padded(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows' ids, and which of them are not padding."""
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
    real = torch.arange(ids.size(1)) < torch.tensor([[len(row)] for row in rows])
    return ids.to(device), real.to(device)


def _within(context: int, row: ScorerInput) -> ScorerInput:
    """An input that is too long for the model loses its start, since the answer comes last."""
    cut = max(0, len(row.tokens) + 1 - context)
    positions = tuple(max(0, each - cut) for each in row.positions)
    return ScorerInput(row.tokens[cut:], positions, max(1, row.start - cut))
