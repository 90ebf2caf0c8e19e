"""The arithmetic of a first run: lengths in tokens, the rows of each split, and the epochs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from .machine import Machine

HELD_OUT = ("dev", "gate", "test")

# A CPU core trains the 135M model on about 100 tokens a second, and samples about as many.
_TRAINED_BY_A_CORE, _SAMPLED_BY_A_CORE = 250_000, 25_000
_MOST_USEFUL_CORES = 8
_CORES_IN_A_GPU = 200

_TOKEN = re.compile(rb"[A-Z]?[a-z]{1,7}|[A-Z]{1,3}|\n| {4}|\S")


def estimated_tokens(text: str) -> int:
    """About how many tokens a text has. Each digit, mark and byte outside ASCII counts as one."""
    return len(_TOKEN.findall(text.encode(errors="replace")))


@dataclass(frozen=True)
class Lengths:
    mean: int
    long: int
    """The length that 99% do not exceed."""
    longest: int

    @classmethod
    def of(cls, lengths: Sequence[int]) -> Self:
        ordered = sorted(lengths)
        long = ordered[math.ceil(0.99 * len(ordered)) - 1]
        return cls(math.ceil(sum(ordered) / len(ordered)), long, ordered[-1])


def with_room(tokens: int, step: int) -> int:
    """A limit a quarter above an estimate, as a multiple of `step`."""
    return step * max(1, math.ceil(1.25 * tokens / step))


@dataclass(frozen=True)
class Budget:
    """The tokens that keep a first run to about an hour."""

    training: int
    sampling: int
    """For one model on the test split."""

    @classmethod
    def of(cls, machine: Machine) -> Self:
        cores = _CORES_IN_A_GPU if machine.gpu else min(machine.cores, _MOST_USEFUL_CORES)
        return cls(cores * _TRAINED_BY_A_CORE, cores * _SAMPLED_BY_A_CORE)

    def most_held_out(self, split: str, max_tokens: int) -> int:
        """Fewer than 100 test problems show nothing, and more than 2,000 show little more."""
        most = min(max(self.sampling // max_tokens, 100), 2000)
        return most if split == "test" else most // 2


def held_out_rows(problems: int, split: str, most: int) -> int:
    """10% for test and 5% for dev or gate, or up to twice that to reach 100 or 50 rows."""
    share, wanted = (0.1, 100) if split == "test" else (0.05, 50)
    usual = share * problems
    return math.ceil(round(min(most, max(usual, min(wanted, 2 * usual))), 6))


@dataclass(frozen=True)
class Division:
    """How the source to train on is divided."""

    rows: dict[str, int]
    """The rows wanted in train, and in each split that has no file of its own."""
    cap: int | None

    @classmethod
    def of(cls, problems: int, most_trained: int, most_held_out: dict[str, int]) -> Self:
        def held_out(count: int) -> dict[str, int]:
            return {s: held_out_rows(count, s, most) for s, most in most_held_out.items()}

        left = problems - sum(held_out(problems).values())
        if left <= most_trained:
            return cls({"train": max(left, 1), **held_out(problems)}, None)
        # Rows that the cap would drop cost train nothing, so the other splits may be twice as full.
        rows = {"train": most_trained, **held_out(min(problems, 2 * most_trained))}
        return cls(rows, sum(rows.values()))

    def shares(self) -> dict[str, float]:
        total = sum(self.rows.values())
        return {split: float(f"{self.rows.get(split, 0) / total:.2g}") for split in HELD_OUT}


def epochs(rows: int, tokens_each: int, budget: int) -> int:
    """Three passes over a small set and one over a large, or as many as the budget allows."""
    wanted = 3 if rows < 3000 else 2 if rows < 20_000 else 1
    return max(1, min(wanted, budget // (rows * tokens_each)))


def batch_size(rows: int) -> int:
    """Small batches give a small set enough steps."""
    return 8 if rows < 1000 else 16 if rows < 20_000 else 32
