"""The verdict cache: what a stage made of a problem's graded samples, kept for its next run.

An entry is a summary of all of a problem's samples, with any text that the stage keeps. So a
verdict is never paired with a sample that was drawn again after it.
"""

import sys
import sysconfig
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nightschool.config.base import is_plugin
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.records import read_record
from nightschool.core.workspace import Workspace
from nightschool.types.problem import Problem

_MARK = "verdicts"


@dataclass(frozen=True)
class VerdictCache:
    """Names the entries of one stage. Their file lies beside the samples of the model."""

    grading: str
    """A hash of all that can change a verdict, other than the problem and its samples."""
    summary: tuple[object, ...]
    """The stage, and the settings that shape its summary of the samples."""

    @classmethod
    def of(cls, workspace: Workspace, stage: str, *summary: object) -> Self | None:
        """None if the stage has no pin, or calls the user's tools, which may read any file."""
        if not workspace.pin(stage).is_file():
            return None
        pin = read_record(workspace.pin(stage))
        prompt = pin.pop("settings", {}).get("prompt", {})
        if (prompt.get("tools") or {}).get("own"):
            return None
        # The rest of the pin has the versions, libraries, inputs and, in a checkout, the code.
        return cls(digest(pin, prompt, _environment())[:12], (stage.partition("@")[0], *summary))

    def file(self, samples: Path) -> Path:
        """The file that goes with a model's file of samples."""
        return samples.with_suffix(f".{_MARK}-{self.grading}.sqlite")

    def key(self, problem: Problem, *samples: object) -> str | None:
        """None for a plug-in or an environment: no pin covers the files or services they read."""
        if is_plugin(problem.grader) or problem.is_episode:
            return None
        # `extra` has the grader's settings, and the hash of its judge or database.
        return digest(self.summary, repr(problem), samples)


def outdated_verdicts(workspace: Workspace, stages: Collection[str]) -> list[Path]:
    """The files of verdicts that none of these stages would read under its present pin."""
    current = []
    for stage in stages:
        with suppress(InputError):  # A damaged pin.
            if cache := VerdictCache.of(workspace, stage):
                current.append(f".{_MARK}-{cache.grading}.")
    files = workspace.samples.rglob(f"*.{_MARK}-*")
    return [file for file in files if not any(mark in file.name for mark in current)]


def _environment() -> tuple[str, list[str]]:
    """Python and every installed package, since a graded program may import any of them."""
    folders = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    packages = (each.name for folder in folders for each in Path(folder).glob("*.dist-info"))
    return sys.version, sorted(packages)
