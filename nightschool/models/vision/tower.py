"""The vision tower, whose embeddings of each image are computed once and kept on disk."""

import hashlib
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any, Self

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoModel

from nightschool.core.console import tally
from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.hashing import digest
from nightschool.core.images import write_whole
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import compute_dtype
from nightschool.models.onednn import onednn_linear
from nightschool.models.vision.families import Family
from nightschool.models.vision.tokens import FIRST_ID, MOST_POSITIONS, name_of, store_of


class Tower:
    """It is no module of the language model, so no trainer, merge or quantizer can see it."""

    def __init__(self, checkpoint: Checkpoint, family: Family, weights: dict[str, Tensor]) -> None:
        self.checkpoint, self.family, self.weights = checkpoint, family, weights
        self._model: Any = None

    def __deepcopy__(self, _: object) -> Self:
        return self

    def embeddings(self, name: str, device: torch.device) -> Tensor:
        """One row for each of the image's positions."""
        store, dtype = store_of(self.checkpoint), compute_dtype(device)
        path = store.features and store.features / digest(self._content, str(dtype))[:16] / name
        if path:
            with suppress(OSError, SafetensorError, KeyError):
                kept = safetensors.torch.load(path.read_bytes())
                return kept[_checksum(next(iter(kept.values())))]
        rows = self._read_frozen(name, device, dtype).cpu().contiguous()
        tally["images read"] += 1
        if path:
            write_whole(path, safetensors.torch.save({_checksum(rows): rows}))
        return rows

    def read(self, model: Any, name: str) -> Tensor:
        """One image at a time, so that its embeddings do not depend on a batch."""
        image = store_of(self.checkpoint).open(name)
        inputs = self.family.processor(images=[image], return_tensors="pt").to(model.device)
        features = model.get_image_features(**inputs).pooler_output
        return torch.cat([each.flatten(0, -2) for each in features])

    @torch.no_grad()
    def _read_frozen(self, name: str, device: torch.device, dtype: torch.dtype) -> Tensor:
        with torch.inference_mode(False), torch.no_grad():
            self._model = self._model or self.built(device, dtype)
        with torch.autocast(device.type, enabled=False), onednn_linear(self._model):
            return self.read(self._model, name)

    def built(self, device: torch.device, dtype: torch.dtype) -> Any:
        """The family's model with the tower's weights, and a language model of no layers."""
        config = deepcopy(self.family.config)
        text = config.text_config
        text.num_hidden_layers, text.vocab_size, text.pad_token_id = 0, 1, None
        with torch.random.fork_rng([]):  # Training must not depend on whether this has run.
            model = AutoModel.from_config(config, dtype=dtype)
        weights = {name.removeprefix("model."): each for name, each in self.weights.items()}
        missing = model.load_state_dict(weights, strict=False).missing_keys
        if lacking := [name for name in missing if name.startswith(self.family.tower)]:
            raise InputError(f"{self.checkpoint.location} lacks the weight {lacking[0]}.")
        return model.to(device).eval()

    @cached_property
    def _content(self) -> str:
        """Equal for every model that was trained from one base, so they share the embeddings."""
        weights = {name.removeprefix("model."): _checksum(w) for name, w in self.weights.items()}
        processor = self.family.processor
        shaping = {key: str(getattr(processor, key, None)) for key in _SHAPING}
        return digest(weights, shaping, type(processor).__name__)


_SHAPING = (
    *("size", "max_image_size", "do_image_splitting", "do_resize", "resample"),
    *("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"),
)


def _checksum(tensor: Tensor) -> str:
    content = tensor.contiguous().flatten().view(torch.uint8).numpy().data
    return hashlib.sha256(content).hexdigest()[:16]


class ImageEmbedding(nn.Embedding):
    """An embedding layer that takes the tower's rows for the ids of images."""

    tower: Tower
    learning: Any
    """The tower as a module. It is there only while it is trained."""

    def forward(self, input: Tensor) -> Tensor:
        is_image = input >= FIRST_ID
        embedded = super().forward(input.masked_fill(is_image, 0))
        if input.is_meta or not is_image.any():
            return embedded
        ids = input[is_image]
        positions = ids % MOST_POSITIONS
        firsts, owners = (ids - positions).unique(return_inverse=True)
        tables = [self._rows(name_of(each), input.device) for each in firsts.tolist()]
        lengths = ids.new_tensor([*map(len, tables)])
        if (positions >= lengths[owners]).any():
            raise NightschoolError("An image has more tokens than the vision tower gives it.")
        starts = lengths.cumsum(0) - lengths
        rows = torch.cat(tables).to(embedded)[starts[owners] + positions]
        return embedded.index_put((is_image,), rows)

    def _rows(self, name: str, device: torch.device) -> Tensor:
        if hasattr(self, "learning"):
            return self.tower.read(self.learning, name)
        return self.tower.embeddings(name, device)
