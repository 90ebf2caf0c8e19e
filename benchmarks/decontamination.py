"""How many GSM8K test questions, planted in its training set, does curation catch?

python benchmarks/decontamination.py DATASETS [--json]
"""

import argparse
import json
import random
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection
from importlib import import_module
from pathlib import Path

from nightschool.config.expectations import Expectations
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.curate import CurateSettings
from nightschool.config.stages.data import DataSettings
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_rows

# Imported by name, because mypy knows these modules only as the top-level `stages`.
ingest, curate = (import_module(f"nightschool.stages.{name}") for name in ("ingest", "curate"))

Row = dict[str, str]
Disguise = Callable[[str], str | None]
"""Rewords a question, or returns None if this kind of change does not apply to it."""

NEW_NAMES = ("Priyanka", "Oluwaseun", "Matteo", "Ingrid", "Hiroshi", "Zainab", "Dmitri", "Xochitl")
SWAPPED = {"he": "she", "she": "he", "his": "her", "her": "his", "him": "her"}
CALENDAR = re.compile(r".*day|(Janu|Febru)ary|March|April|May|June|July|August|.*(em|to)ber")


def read_lines(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def find_names(rows: list[Row]) -> set[str]:
    """Words that are capitalised in mid-sentence somewhere, and in lower case nowhere."""
    text = "\n".join(row["question"] + "\n" + row["answer"] for row in rows)
    lower = set(re.findall(r"\b[a-z]+\b", text))
    capitalised = re.findall(r"(?<=[a-z,] )[A-Z][a-z]{2,}\b", text)
    return {w for w in capitalised if w.lower() not in lower and not CALENDAR.fullmatch(w)}


def disguises(names: set[str], rng: random.Random) -> dict[str, Disguise]:
    def respace(question: str) -> str:
        loosened = re.sub(r"(?<=[a-z])([.,?])", r" \1", question)
        return "".join(word + rng.choice((" ", "  ", "\n", "\t")) for word in loosened.split())

    def rename(question: str, how_many: int | None = 1) -> str | None:
        mentions = Counter(word for word in re.findall(r"\w+", question) if word in names)
        fresh = rng.sample(NEW_NAMES, len(NEW_NAMES))
        new = dict(zip((name for name, _ in mentions.most_common(how_many)), fresh, strict=False))
        return re.sub(r"\w+", lambda word: new.get(word[0], word[0]), question) if new else None

    def rename_and_more(question: str) -> str | None:
        renamed = rename(question)
        return renamed and respace(
            re.sub(r"\w+", lambda word: SWAPPED.get(word[0], word[0]), renamed.lower())
        )

    return {
        "verbatim": lambda question: question,
        "re-cased": lambda question: rng.choice((str.upper, str.lower, str.title))(question),
        "re-spaced": respace,
        "a name changed": rename,
        "a name, pronouns, case and spacing changed": rename_and_more,
        "every name changed": lambda question: rename(question, None),
        "an instruction added": lambda question: f"Solve this problem step by step. {question}",
    }


def dropped_lines(train: list[Row], test: list[Row]) -> tuple[set[int], int]:
    """Run ingest and curate. Return the lines dropped from train, and the count from test."""
    dev = [{"question": "What is 1 + 1?", "answer": "2"}]
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        sources = []
        for role, rows in {"train": train, "dev": dev, "test": test}.items():
            lines = "".join(json.dumps(row) + "\n" for row in rows)
            (workspace.root / f"{role}.jsonl").write_text(lines)
            sources.append({"path": f"{role}.jsonl", "role": role})
        ingest.run(workspace, DataSettings.model_validate({"sources": sources}))
        curate.run(workspace, CurateSettings(audit=0), Expectations(), RuntimeSettings())
        dropped = read_rows(workspace.artifacts("curate") / "dropped.parquet")
    from_train = {row["line"] for row in dropped if row["split"] == "train"}
    return from_train, len(dropped) - len(from_train)


def measure(datasets: Path, only: Collection[str] = ()) -> dict[str, dict[str, int]]:
    """Count the catches for each disguise.

    Each disguise has its own run, so that no planted question is caught as a copy of another.
    """
    train, test = (read_lines(datasets / "gsm8k" / f"{name}.jsonl") for name in ("train", "test"))
    results = {}
    for kind, disguise in disguises(find_names(train + test), random.Random(0)).items():
        if only and kind not in only:
            continue
        plants = [{**row, "question": new} for row in test if (new := disguise(row["question"]))]
        lines, from_test = dropped_lines(train + plants, test)
        caught = sum(line > len(train) for line in lines)
        results[kind] = {
            "planted": len(plants),
            "caught": caught,
            "untouched": len(train),
            "untouched_dropped": len(lines) - caught,
            "test_dropped": from_test,
        }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, help="a folder with gsm8k/{train,test}.jsonl")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    results = measure(arguments.datasets)
    if arguments.json:
        print(json.dumps(results, indent=2))
        return
    for kind, counts in results.items():
        planted, caught, untouched, lost, from_test = counts.values()
        print(
            f"{kind}: caught {caught} of {planted} ({caught / planted:.1%}); dropped {lost} of "
            f"{untouched} untouched training problems ({lost / untouched:.2%}), {from_test} of test"
        )


if __name__ == "__main__":
    main()
