"""How long do ingest and curate take on generated problems, and in how much memory?

python benchmarks/curation.py [ROWS ...] [--json]
"""

import argparse
import json
import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from itertools import accumulate, product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from nightschool.config.base import Section
from nightschool.config.expectations import Expectations
from nightschool.config.stages.curate import CurateSettings
from nightschool.config.stages.data import DataSettings
from nightschool.core.records import read_manifest
from nightschool.core.workspace import Workspace

Row = dict[str, str]

SYLLABLES = [consonant + vowel for consonant, vowel in product("bdfgklmnprstvz", "aeiou")]
WORDS = ["".join(parts) for parts in product(SYLLABLES, SYLLABLES, ("", "n", "r", "s"))]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))

STORIES = (
    "{name} has {a} {thing} in a {box}. On the way to the {place}, a friend gives {name} {b} more "
    "{thing}, and later {name} loses {c} of them. How many {thing} does {name} have in the end?",
    "There are {a} {thing} at the {place} when {name} arrives with a {box} that holds {b} more. "
    "After {c} of the {thing} are sold, how many are left for the next morning?",
    "For the fair at the {place}, {name} makes {a} {thing} on Monday and {b} on Tuesday, then puts "
    "{c} away in a {box}. What is the number of {thing} that are not put away?",
)
PREAMBLE = (
    "Read the following passage with care, then decide whether its closing claim follows from what "
    "was said before. Use no outside knowledge, think about every sentence, and reply yes or no."
)


def prose(rng: random.Random, length: int, numbers: int) -> str:
    words = rng.choices(WORDS, cum_weights=ZIPF, k=length)
    for place in rng.sample(range(length), numbers):
        words[place] = str(rng.randint(2, 120))
    return " ".join(words).capitalize()


def free_form(rng: random.Random) -> Row:
    """A random problem about as long as one of GSM8K, with a worked solution."""
    question = prose(rng, rng.randint(20, 70), rng.randint(2, 5))
    solution = prose(rng, rng.randint(25, 80), 8)
    return {"question": f"{question}?", "answer": f"{solution}.\n#### {rng.randint(1, 500)}"}


def templated(rng: random.Random) -> Row:
    """A problem from one of three templates. Many share their small numbers and their answer."""
    a, b, c = rng.randint(6, 14), rng.randint(2, 9), rng.randint(2, 7)
    name, thing, box, place = (rng.choice(WORDS[start : start + 200]) for start in range(4))
    story = rng.choice(STORIES).format(
        name=name.title(), thing=thing, box=box, place=place, a=a, b=b, c=c
    )
    steps = f"{a} + {b} = {a + b}\n{a + b} - {c} = {a + b - c}"
    return {"question": story, "answer": f"{steps}\n#### {a + b - c}"}


def crowded(rng: random.Random) -> Row:
    """The worst case for deduplication: similar non-copies with no numbers and a yes/no answer."""
    return {"question": f"{PREAMBLE} {prose(rng, 16, 0)}.", "answer": rng.choice(("yes", "no"))}


def generate(count: int) -> Iterator[Row]:
    """Rows: 60% free-form, 30% templated, 5% crowded, 5% copies (half of them reworded)."""
    rng = random.Random(0)
    row = free_form(rng)
    for _ in range(count):
        kind = rng.choices((free_form, templated, crowded, None), (60, 30, 5, 5))[0]
        row = kind(rng) if kind else {**row, "question": rng.choice(("", "So ")) + row["question"]}
        yield row


def peak_bytes(stage: str, workspace: Workspace, *settings: Section) -> int:
    """The peak resident memory of this process and of its largest finished child."""
    import_module(f"nightschool.stages.{stage}").run(workspace, *settings)
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    unit = 1 if sys.platform == "darwin" else 1024
    return sum(resource.getrusage(who).ru_maxrss for who in whose) * unit


def cost(stage: str, workspace: Workspace, *settings: Section) -> dict[str, float]:
    """Run a stage in a new process, as the pipeline does, so that its imports are counted."""
    started = time.perf_counter()
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        peak = process.submit(peak_bytes, stage, workspace, *settings).result()
    return {"seconds": round(time.perf_counter() - started, 1), "peak_gb": round(peak / 1e9, 2)}


def measure(count: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        source = workspace.root / "problems.jsonl"
        with source.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in generate(count))
        data = DataSettings.model_validate({"sources": [{"path": source.name}]})
        return {
            "rows": count,
            "input_mb": round(source.stat().st_size / 1e6),
            "ingest": cost("ingest", workspace, data),
            "curate": cost("curate", workspace, CurateSettings(), Expectations()),
            "dropped": read_manifest(workspace.artifacts("curate"))["dropped"],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[100_000])
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    results = [measure(count) for count in arguments.rows]
    if arguments.json:
        print(json.dumps(results, indent=2))
        return
    for result in results:
        print(f"{result['rows']:,} problems, {result['input_mb']} MB; dropped {result['dropped']}")
        for stage in ("ingest", "curate"):
            print(f"  {stage}: {result[stage]['seconds']} s, {result[stage]['peak_gb']} GB at peak")


if __name__ == "__main__":
    main()
