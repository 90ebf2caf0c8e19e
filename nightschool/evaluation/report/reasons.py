"""Each model's wrong answers on the test split, by the grader's reason, with a few examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from nightschool.evaluation.failures import FailureGroup, group_failures
from nightschool.evaluation.report.breakdowns import shortened
from nightschool.evaluation.report.results import RunResults
from nightschool.evaluation.scores import Answer, answers_by_measure
from nightschool.evaluation.stored_answers import with_text

MOST_EXAMPLES = 2
"""Of each group of each model, which keeps the page small."""


@dataclass(frozen=True)
class Failures:
    model: str
    is_baseline: bool
    table: str
    """The file that has all of its answers, from the workspace."""
    groups: list[tuple[FailureGroup, list[Answer]]]
    """Each group with its examples."""

    @property
    def count(self) -> int:
        return sum(group.count for group, _ in self.groups)


def failures(results: RunResults) -> list[Failures]:
    """Those of the run's models and then of the baselines, among the leading measure's problems."""
    if not results.measure.is_share:
        return []
    found = []
    for name, answers in results.leading.items():
        table = "quantize/gguf.parquet" if name == "gguf" else f"{name}/answers.parquet"
        found.append(Failures(name, False, f"artifacts/evaluate/{table}", _with_examples(answers)))
    for each in results.baselines:
        test = [row for row in each.answers if row["split"] == "test"]
        groups = _with_examples(answers_by_measure(test)[results.measure])
        table = f"artifacts/evaluate/base/{each.record['folder']}/answers.parquet"
        found.append(Failures(each.name, True, table, groups))
    return found


def _with_examples(answers: Sequence[Answer]) -> list[tuple[FailureGroup, list[Answer]]]:
    groups = group_failures(answers)
    wanted = [answers[place] for group in groups for place in group.places[:MOST_EXAMPLES]]
    examples = iter(with_text(wanted, shortened))
    return [(group, [*islice(examples, min(group.count, MOST_EXAMPLES))]) for group in groups]
