"""The merges that the `merge` settings ask for."""

from dataclasses import dataclass
from itertools import product

from nightschool.config.stages.compression import MergeSettings, listed

SPARSE = ("ties", "dare_ties")
"""The methods that keep only a share of each model's difference from the base."""


@dataclass(frozen=True)
class MergeCandidate:
    method: str
    partners: tuple[str, ...]
    weight: float
    """The RL policy's weight in the merge. The partners share the rest."""
    density: float | None = None

    @property
    def name(self) -> str:
        density = "" if self.density is None else f", density {self.density}"
        return f"{self.method} {self.weight} with {' and '.join(self.partners)}{density}"


def merge_grid(settings: MergeSettings) -> list[MergeCandidate]:
    """Every combination of the settings, except those that would leave the policy unchanged."""
    grid = product(listed(settings.method), settings.groups(), listed(settings.weights))
    return [
        MergeCandidate(method, partners, weight, density)
        for method, partners, weight in grid
        for density in (listed(settings.density) if method in SPARSE else [None])
        if weight < 1 or (density or 1) < 1
    ]
