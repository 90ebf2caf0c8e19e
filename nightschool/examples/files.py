"""Writing generated problems as JSON Lines."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path


def write_problems(folder: Path, name: str, problems: Iterable[Mapping[str, object]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(problem) + "\n" for problem in problems)
    (folder / f"{name}.jsonl").write_bytes("".join(lines).encode())
