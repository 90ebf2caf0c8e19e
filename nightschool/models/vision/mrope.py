"""Qwen2.5-VL's rotary positions, which give each of an image's tokens a row and a column."""

from typing import Any, cast

import torch
from torch import Tensor
from transformers import Qwen2Config
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import Qwen2_5_VLRotaryEmbedding

from nightschool.models.vision.families import Qwen
from nightschool.models.vision.tokens import FIRST_ID, MOST_POSITIONS, name_of, store_of
from nightschool.models.vision.tower import Tower


class GridConfig(Qwen2Config):
    """A type of its own keeps the model from packed rows and from continuous batching.

    Both part a token from the images before it, on which its position depends.
    """

    model_type = "qwen2_5_vl_language"


class GridRotary(Qwen2_5_VLRotaryEmbedding):
    """An image advances the position by its longer side, and not by its number of tokens."""

    def __init__(self, text_config: Any, tower: Tower) -> None:
        super().__init__(text_config)
        self._tower = tower
        self._ids = self._saved = torch.zeros(0, dtype=torch.long)
        """The tokens of this pass, and the positions that each row's images have saved."""

    def watch(self, _: object, inputs: tuple[Tensor]) -> None:
        """A hook for the embedding layer, which is given the tokens just before this runs."""
        self._ids = inputs[0]

    def forward(self, x: Tensor, position_ids: Tensor) -> Any:
        if position_ids.is_meta or x.is_meta:
            return super().forward(x, position_ids)
        ids = self._ids
        counted, is_image = position_ids.expand_as(ids), ids >= FIRST_ID
        number = (ids % MOST_POSITIONS) * is_image
        rows, columns = torch.ones_like(ids), torch.ones_like(ids)
        for first in (ids - number)[is_image].unique().tolist():
            size = store_of(self._tower.checkpoint).size(name_of(first))
            own = ids - number == first
            rows[own], columns[own] = cast(Qwen, self._tower.family).grid(*size)

        saves = (rows * columns - rows.maximum(columns)) * (number == rows * columns - 1)
        saved = saves.cumsum(-1) - saves
        if (goes_on := counted[:, :1] > 0).any():  # `generate` keeps its rows from pass to pass.
            saved += self._saved * goes_on
        self._saved = (saved + saves)[:, -1:]
        start = counted - number - saved
        grid = torch.stack([start, start + number // columns, start + number % columns])
        return super().forward(x, grid)
