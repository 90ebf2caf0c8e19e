"""The scores by source, tag and difficulty, and the problems on which two models differ."""

from dataclasses import dataclass

from nightschool.evaluation.report.lineage import training_sources
from nightschool.evaluation.report.metrics import scores_by
from nightschool.evaluation.report.results import RunResults
from nightschool.evaluation.report.stored import Scores
from nightschool.evaluation.scores import Answer
from nightschool.evaluation.stored_answers import with_text
from nightschool.types.measure import ACCURACY, AGREEMENT

Groupings = dict[str, dict[str, Scores]]

MOST_LISTED = 300
MOST_CHARACTERS = 4000
"""This and MOST_LISTED keep the page small. The Parquet files of answers hold everything."""

VERDICTS = {ACCURACY: ("wrong", "right"), AGREEMENT: ("at odds with the teacher", "in agreement")}
_CHANGES = {
    ACCURACY: ("Fixed", "Broken", "Still wrong"),
    AGREEMENT: ("Now agrees", "No longer agrees", "Still disagrees"),
}


def groupings(results: RunResults) -> Groupings:
    trained_on = training_sources(results.workspace)
    sources = scores_by(results.test, lambda row: [row["source"]])
    verdicts = VERDICTS.get(results.measure)
    return {
        # The difficulty stage sees no test problem, so the base model's answer stands in for it.
        "difficulty": scores_by(
            results.leading, lambda row: [f"base is {verdicts[row['correct']]}"] if verdicts else []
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
    if not results.measure.is_share:
        return []

    def change(name: str, earlier: str, was: bool, now: bool) -> Change:
        pairs = zip(results.leading[earlier], results.leading[results.final], strict=True)
        found = [(old, new) for old, new in pairs if (old["correct"], new["correct"]) == (was, now)]
        verdicts = VERDICTS[results.measure]
        meaning = f"{earlier} is {verdicts[was]}, and {results.final} is {verdicts[now]}"
        listed = (with_text(side, shortened) for side in zip(*found[:MOST_LISTED], strict=True))
        return Change(name, meaning, earlier, len(found), list(zip(*listed, strict=True)))

    won, lost, neither = _CHANGES[results.measure]
    kinds = [change(won, "base", False, True), change(lost, "base", True, False)]
    if results.best not in ("base", results.final):
        kinds.append(change(f"Lost since {results.best}", results.best, True, False))
    return [*kinds, change(neither, "base", False, False)]


def shortened(text: str) -> str:
    """The text with its middle cut out if it is too long, since the answer is at the end."""
    half, cut = MOST_CHARACTERS // 2, len(text) - MOST_CHARACTERS
    return f"{text[:half]}\n[{cut:,} characters left out]\n{text[-half:]}" if cut > 100 else text
