"""The size budget, which distill and quantize plan for."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, PositiveInt

from nightschool.config.base import Section

_SIZE = re.compile(r"(?P<number>\d+(\.\d+)?) ?(?P<unit>%|MB|GB)")
_BYTES = {"MB": 10**6, "GB": 10**9}


def _size(value: object) -> object:
    found = _SIZE.fullmatch(value) if isinstance(value, str) else None
    if not (found and float(found["number"])):
        raise ValueError(f"{value} is no size. Give one above 0 with its unit, as in 25% or 60MB")
    return value


class BudgetSettings(Section):
    size: Annotated[str, BeforeValidator(_size)] | None = None
    """The most that the final model may take: a share of the base model's bytes such as `25%`, or
    a size such as `60MB` or `1.5GB`. With `null` there is no budget."""
    format: Literal["gguf", "safetensors"] = "safetensors"
    """The file that must fit: `model.gguf`, or the weights that vLLM and transformers load. Left
    out, it is `gguf` where `quantize.gguf` is set."""
    candidates: PositiveInt = 3
    """The most students to train, of which the best on dev is kept. With 1, the one that keeps the
    most weights is trained, and dev is not read."""

    @property
    def is_share(self) -> bool:
        return (self.size or "").endswith("%")

    @property
    def compares(self) -> bool:
        """Whether distill may choose among students on dev."""
        return self.size is not None and self.candidates > 1

    def allowed_bytes(self, base_bytes: int) -> int:
        """`base_bytes` is the size of the base model, and matters only to a share."""
        found = _SIZE.fullmatch(self.size or "")
        if not found:
            raise ValueError("There is no budget.")
        return int(float(found["number"]) * _BYTES.get(found["unit"], base_bytes / 100))
