"""Opening a model reference: whatever `compare`, `ask` and `serve` take as the name of a model."""

from .releases import CHAMPION, open_release
from .resolve import check_reference, last_made, open_reference
from .resolved import ResolvedModel

__all__ = [
    "CHAMPION",
    "ResolvedModel",
    "check_reference",
    "last_made",
    "open_reference",
    "open_release",
]
