"""The F1 score, over the things that answers were to give and those that they gave."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, slots=True)
class Matches:
    """True positives, false negatives and false positives. Adding them up gives a micro average."""

    found: int = 0
    missed: int = 0
    extra: int = 0

    @classmethod
    def of(cls, wanted: Iterable[Hashable], given: Iterable[Hashable]) -> Self:
        """A thing that is wanted twice must be given twice."""
        wants, gives = Counter(wanted), Counter(given)
        found = (wants & gives).total()
        return cls(found, wants.total() - found, gives.total() - found)

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(
            self.found + other.found, self.missed + other.missed, self.extra + other.extra
        )

    def __str__(self) -> str:
        return f"{self.found} right, {self.missed} missing and {self.extra} extra"

    @property
    def f1(self) -> float:
        """It is 0 if nothing was found, even if nothing was wanted, as in scikit-learn."""
        return 2 * self.found / (2 * self.found + self.missed + self.extra) if self.found else 0.0
