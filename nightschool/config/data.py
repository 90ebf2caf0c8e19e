"""Where the problems come from."""

from typing import Literal

from nightschool.config.section import Section


class Source(Section):
    path: str
    name: str | None = None
    role: Literal["split", "train", "dev", "gate", "test", "benchmark"] = "split"
    cap: int | None = None
    tags: list[str] = []
    grader: str = "math"


class DataSettings(Section):
    sources: list[Source] = [Source(path="data/raw")]
