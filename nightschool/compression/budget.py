"""The students and the types that fit a size budget. Nothing here imports torch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from nightschool.compression.bpe import can_trim
from nightschool.compression.gguf.architectures import pruning_fault
from nightschool.compression.schemes import GGUF_BLOCK, SMALLEST_GROUP, group_size
from nightschool.compression.student_shape import (
    StudentPlan,
    can_drop_layers,
    can_narrow,
    channel_multiple,
)
from nightschool.config.budget import BudgetSettings
from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.workspace import GGUF, Workspace
from nightschool.models.checkpoint import Checkpoint, stage_checkpoint
from nightschool.models.shape import ModelShape

TYPES = {"gguf": {8: "Q8_0", 4: "Q4_0"}, "safetensors": {8: "W8A16", 4: "W4A16"}}
"""The types that a budget chooses among, by format and bits. None needs another program."""

SPARE_TOKENS = 2048
"""The fewest tokens kept beyond those that training uses, so that new words stay short."""

# Upper bounds on what a file holds beside its matrices.
_HEADER_BYTES, _LAYER_HEADER_BYTES, _GGUF_TOKEN_BYTES = 16_384, 4_096, 64


@dataclass(frozen=True)
class Budget:
    bytes: int
    format: str

    @classmethod
    def of(
        cls, settings: BudgetSettings, workspace: Workspace, base: Checkpoint | None = None
    ) -> "Budget | None":
        if not settings.size:
            return None
        whole = (base or stage_checkpoint(workspace, "base")).size() if settings.is_share else 0
        return cls(settings.allowed_bytes(whole), settings.format)

    def __str__(self) -> str:
        return _megabytes(self.bytes)

    def widest_type(self, model: Checkpoint) -> str:
        """The type with the most bits in which the model fits as it is."""
        shape, itemsize = self._sizes_of(model)
        for bits, name in TYPES[self.format].items():
            if (needed := file_bytes(shape, self.format, bits, itemsize)) <= self.bytes:
                return name
        raise InputError(
            f"Even as {name} the model takes up to {_megabytes(needed)}, and the budget is {self}. "
            "Enable distill, which prunes it to fit, or raise budget.size."
        )

    def rounding(self, model: Checkpoint) -> str | None:
        """The rounding to train a model with that keeps its shape. Eight bits need none."""
        return kind if (kind := self.widest_type(model)) == TYPES[self.format][4] else None

    def plans(self, model: Checkpoint, count_tokens: Callable[[], int]) -> list[StudentPlan]:
        """The students that fill the budget, those that keep the most weights first.

        For each number of bits, the vocabulary is cut first, down to the tokens that training
        needs, which `count_tokens` gives, and some to spare. If that is not enough, the plans cut
        the MLPs, the layers, or both. What room is then left goes back to the vocabulary.
        """
        whole, itemsize = self._sizes_of(model)
        fewest = count_tokens() + SPARE_TOKENS if can_trim(model) else whole.vocabulary
        cuts = list(_cuts(model, replace(whole, vocabulary=min(fewest, whole.vocabulary))))
        plans: dict[StudentPlan, int] = {}
        for bits, kind in TYPES[self.format].items():
            size = partial(file_bytes, format=self.format, bits=bits, itemsize=itemsize)
            fitting = [shape for shape in cuts if size(shape) <= self.bytes]
            for shape in _least_cut(fitting, whole):
                per_token = size(replace(shape, vocabulary=shape.vocabulary + 1)) - size(shape)
                tokens = shape.vocabulary + (self.bytes - size(shape)) // per_token
                plan = StudentPlan(
                    prune=round(1 - shape.layers / whole.layers, 3),
                    prune_width=round(1 - shape.inner_width / whole.inner_width, 3),
                    vocabulary=tokens if tokens < whole.vocabulary else None,
                    rounding=kind if bits == 4 else None,
                )
                plans[plan] = shape.attention_weights + shape.feed_forward_weights
            if cuts[0] in fitting:  # Nothing is pruned, so fewer bits have nothing to offer.
                break
        if not plans:
            raise InputError(
                f"No student of {model.location} fits the budget of {self}. In 4 bits, and with up "
                f"to half of its layers and channels gone, it takes {_megabytes(size(cuts[-1]))}. "
                "Raise budget.size, or name a smaller distill.student."
            )
        return sorted(plans, key=lambda plan: -plans[plan])

    def record(self, folder: Path) -> dict[str, Any]:
        """What the manifest says of the model in `folder`, after checking that it does fit."""
        files = [folder / GGUF] if self.format == "gguf" else folder.glob("*.safetensors")
        if (used := sum(file.stat().st_size for file in files)) > self.bytes:
            raise NightschoolError(
                f"The model takes {used:,} bytes, which is more than was planned for the budget of "
                f"{self.bytes:,}. Lower budget.size by the difference."
            )
        return {"bytes": self.bytes, "format": self.format, "used": used}

    def _sizes_of(self, model: Checkpoint) -> tuple[ModelShape, int]:
        """The model's shape, and the bytes of each weight as it is stored."""
        config = model.text_config()
        shape = ModelShape.of(config)
        block = GGUF_BLOCK if self.format == "gguf" else SMALLEST_GROUP
        if not shape.is_exact or shape.experts > 1 or any(n % block for n in shape.input_widths):
            raise InputError(
                f"A budget cannot plan for {model.location}. It needs dense layers of Llama's "
                f"kind, whose widths divide by {block}. Set budget.size=null, and choose "
                "distill.prune and quantize.scheme yourself."
            )
        dtype = config.get("dtype") or config.get("torch_dtype") or model.config().get("dtype")
        return shape, 2 if dtype in ("bfloat16", "float16") else 4


def file_bytes(shape: ModelShape, format: str, bits: int, itemsize: int) -> int:
    """An upper bound on the size of the file in which the layers' weights have `bits` bits."""
    matrices = shape.attention_weights + shape.feed_forward_weights
    vectors = 4 * shape.width + 2 * (shape.query_width + shape.key_width)  # Norms and biases.
    others = _HEADER_BYTES + shape.layers * (_LAYER_HEADER_BYTES + 4 * vectors)
    if format == "gguf":  # Each block of 32 weights has a scale of 2 bytes.
        tokens = shape.embedding_weights * 34 // 32 + _GGUF_TOKEN_BYTES * shape.vocabulary
        return matrices * (4 * bits + 2) // 32 + tokens + others
    group = group_size(TYPES[format][bits], shape.input_widths) or 1
    return matrices * bits // 8 + itemsize * (matrices // group + shape.embedding_weights) + others


def _cuts(model: Checkpoint, whole: ModelShape) -> Iterator[ModelShape]:
    """Every shape that the model may be cut to, from the whole one to the smallest."""
    config, half_width = model.text_config(), (whole.inner_width + 1) // 2
    may_drop = can_drop_layers(config) and not pruning_fault(config)
    fewest_layers = (whole.layers + 1) // 2 if may_drop else whole.layers
    narrowest = half_width if can_narrow(config) else whole.inner_width
    for layers in range(whole.layers, fewest_layers - 1, -1):
        for width in range(whole.inner_width, narrowest - 1, -channel_multiple(whole)):
            yield replace(whole, layers=layers, inner_width=width)


def _least_cut(fitting: list[ModelShape], whole: ModelShape) -> list[ModelShape]:
    """Of the shapes that fit: the deepest, the widest, and the one that is cut most evenly."""
    orders = (
        lambda shape: (shape.layers, shape.inner_width),
        lambda shape: (shape.inner_width, shape.layers),
        lambda shape: sorted([shape.layers / whole.layers, shape.inner_width / whole.inner_width]),
    )
    return list(dict.fromkeys(max(fitting, key=order) for order in orders)) if fitting else []


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.{1 if size >= 1e7 else 3}f} MB"
