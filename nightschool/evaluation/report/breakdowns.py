"""The scores by source, tag and difficulty, and the problems on which two models differ."""

from dataclasses import dataclass

from nightschool.evaluation.report.lineage import training_sources
from nightschool.evaluation.report.metrics import Scores, scores_by
from nightschool.evaluation.report.results import RunResults
from nightschool.evaluation.scores import Answer

Groupings = dict[str, dict[str, Scores]]

MOST_LISTED = 300
MOST_CHARACTERS = 4000
"""This and MOST_LISTED keep the page small. The Parquet files of answers hold everything."""


def groupings(results: RunResults) -> Groupings:
    trained_on = training_sources(results.workspace)
    sources = scores_by(results.test, lambda row: [row["source"]])
    return {
        # The difficulty stage sees no test problem, so the base model's answer stands in for it.
        "difficulty": scores_by(
            results.test, lambda row: ["base is right" if row["correct"] else "base is wrong"]
        ),
        "tags": scores_by(results.test, lambda row: row["tags"]),
        "trained_sources": {name: sources[name] for name in sources if name in trained_on},
        "unseen_sources": {name: sources[name] for name in sources if name not in trained_on},
        "benchmarks": results.metrics.get("benchmarks", {}),
    }


@dataclass(frozen=True)
class Change:
    """The test problems with one pair of outcomes (such as wrong, then right) for two models."""

    name: str
    meaning: str
    earlier: str
    count: int
    pairs: list[tuple[Answer, Answer]]


def changes(results: RunResults) -> list[Change]:
    def change(name: str, earlier: str, was: bool, now: bool) -> Change:
        pairs = zip(results.test[earlier], results.test[results.final], strict=True)
        found = [(old, new) for old, new in pairs if (old["correct"], new["correct"]) == (was, now)]
        verdicts = ("wrong", "right")
        meaning = f"{earlier} is {verdicts[was]}, and {results.final} is {verdicts[now]}"
        return Change(name, meaning, earlier, len(found), found[:MOST_LISTED])

    kinds = [change("Fixed", "base", False, True), change("Broken", "base", True, False)]
    if results.best not in ("base", results.final):
        kinds.append(change(f"Lost since {results.best}", results.best, True, False))
    return [*kinds, change("Still wrong", "base", False, False)]


def shortened(text: str) -> str:
    """The text with its middle cut out if it is too long, since the answer is at the end."""
    half, cut = MOST_CHARACTERS // 2, len(text) - MOST_CHARACTERS
    return f"{text[:half]}\n[{cut:,} characters left out]\n{text[-half:]}" if cut > 100 else text
