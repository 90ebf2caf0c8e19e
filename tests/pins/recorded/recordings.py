"""Comparing a probe's result with its recording, and writing the recording."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).with_name("results")

TOLERANCE = 1e-3
"""How far a float may move: relative to its size, or absolute where that is below 1."""

DIFFERENCES_SHOWN = 8


class RecordingError(AssertionError):
    pass


@dataclass(frozen=True)
class Recording:
    name: str
    folder: Path = FOLDER

    @property
    def path(self):
        return self.folder / f"{self.name.replace(' ', '-')}.json"

    def read(self):
        return json.loads(self.path.read_bytes())

    def check(self, version, result):
        if not self._is_current(version, result):
            raise RecordingError(
                f"{self.name} has no recording of version {version}. Run `make record`."
            )

    def write(self, version, result):
        """Record a new part or a raised version. Any other recording is left as it is."""
        if not self._is_current(version, result):
            fields = {"version": version, "result": _as_stored(result)}
            self.folder.mkdir(exist_ok=True)
            self.path.write_text(_formatted(fields) + "\n")

    def _is_current(self, version, result):
        """Whether this version is recorded. Raises where recording it would hide a change."""
        if not self.path.exists():
            return False
        recorded = self.read()
        if version < recorded["version"]:
            raise RecordingError(
                f"{self.name} declares version {version}, and version {recorded['version']} is "
                "recorded. A version never goes back, since workspaces are pinned to it. Restore "
                "the sentences of its `changes`, and add one for the reversal."
            )
        if version > recorded["version"]:
            return False
        if found := list(differences(recorded["result"], _as_stored(result))):
            table = "stages" if self.name.startswith("stage ") else "versions"
            shown = "".join(f"  {line}\n" for line in found[:DIFFERENCES_SHOWN])
            raise RecordingError(
                f"The result of {self.name} has changed, and its version is still {version}, so "
                f"workspaces would keep stale outputs. Differences ({len(found)} in all):\n{shown}"
                "If that is intended, add a sentence that says what changed to the part's "
                f"`changes` in nightschool/core/{table}.py, then run `make record`."
            )
        return True


def differences(old, new, tolerance=TOLERANCE, place="result"):
    """A line for each value that differs between two results. Only floats have a tolerance."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key in old and key in new:
                yield from differences(old[key], new[key], tolerance, f"{place}[{key!r}]")
            else:
                yield f"{place}[{key!r}] is {'gone' if key in old else 'new'}"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, tolerance, f"{place}[{number}]")
    elif not _same(old, new, tolerance):
        yield f"{place} was {old!r:.200}, and is {new!r:.200}"


def _same(old, new, tolerance):
    if {type(old), type(new)} in ({float}, {float, int}):
        return math.isclose(old, new, rel_tol=tolerance, abs_tol=tolerance)
    return type(old) is type(new) and old == new


def _as_stored(result):
    text = json.dumps(result, allow_nan=False)
    return json.loads(text, parse_float=lambda number: round(float(number), 5) + 0.0)


def _formatted(value, indent=""):
    """JSON with a row on each line, so that a diff shows which rows changed."""
    line, inner = json.dumps(value), indent + "  "
    if len(line) <= 160 or not isinstance(value, dict | list):
        return line
    if isinstance(value, list):
        items, ends = [_formatted(item, inner) for item in value], "[]"
    else:
        items, ends = [f"{json.dumps(k)}: {_formatted(v, inner)}" for k, v in value.items()], "{}"
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{ends[1]}"
