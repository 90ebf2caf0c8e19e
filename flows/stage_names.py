"""The stages that a name on the command line means."""

import difflib
from collections.abc import Collection, Iterable

from nightschool.errors import InputError


def named_stages(names: Iterable[str], stages: Collection[str]) -> list[str]:
    """`evaluate` stands for every `evaluate@…`."""
    found = []
    for name in names:
        matches = [stage for stage in stages if name in (stage, stage.partition("@")[0])]
        if not matches:
            nearest = difflib.get_close_matches(name, stages, n=1)
            cure = f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(stages)}."
            raise InputError(f"There is no stage {name} here. {cure}")
        found += matches
    return found
