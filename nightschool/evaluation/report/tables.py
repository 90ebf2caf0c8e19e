"""A run's scores as tables of plain text, which the terminal, the page and the card each escape."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nightschool.core.text import excerpt
from nightschool.evaluation.report.stored import Scores
from nightschool.types.measure import AGREEMENT, Measure, figures_by_measure, leading_measure

MOST_ROWS = 20
"""The most rows in a table of one grader's details. metrics.json has them all."""

_OF_EVERY_GRADER = {
    *("n", "accuracy", "agreement", "ci95", "gain_ci95", "mean_score", "mean_score_ci95"),
    *("format_rate", "truncated_rate", "mean_tokens", "mean_calls", "grader_failures"),
    *("prompts_too_long", "by_grader", "model_labelled", "demonstrations"),
    *("mean_turns", "environment_failures"),
    *("bytes", "tokens_per_second", "type", "bits_per_weight", "evaluated"),
    *("dev", "benchmarks", "final_gain_ci95", "served", "speed"),
}
"""The keys among a model's figures that do not come from its grader's `summary`."""

Figures = Mapping[str, Mapping[str, Any]]
"""Each model's figures, for one measure."""


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """How many of the first columns hold text. The others hold numbers."""


def further_tables(
    scores: Scores, split: str = "test", final: str | None = None
) -> Iterator[Table]:
    """All but the leading score: partial credit, the graders' own figures, and other measures.

    `final` is the model whose details are listed. By default it is the last of `scores`.
    """
    for place, (measure, models) in enumerate(_by_measure(scores).items()):
        problems = measure.problems(models["base"]["n"], split)
        if place:
            yield measure_table(measure, models, split)
        if not measure.is_share:
            continue
        against = " against the teacher" if measure == AGREEMENT else ""
        if any("mean_turns" in each for each in models.values()):
            yield _episodes(models, measure, f"Episodes on {problems}")
        if any(each.get("mean_score") not in (None, each[measure.key]) for each in models.values()):
            yield _partial_credit(models, f"Partial credit{against} on {problems}")
        own = {name: _graders_own(each) for name, each in models.items()}
        yield from _graders_tables(own, f"{against} on {problems}", final)
        for grader, base in models["base"].get("by_grader", {}).items():
            own = {
                name: _graders_own(each["by_grader"][grader])
                for name, each in models.items()
                if "by_grader" in each
            }
            graded = measure.problems(base["n"], f"{grader} {split}")
            yield from _graders_tables(own, f"{against} on {graded}", final)


def measure_table(measure: Measure, models: Figures, split: str) -> Table:
    """Each model's score with its interval and its gain, and for a loss also that per token."""
    extra = [] if measure.is_share else ["loss_per_token"]
    rows = [
        [
            name,
            measure.text(each[measure.key]),
            measure.interval(each["ci95"]),
            "" if name == "base" else measure.gain(each["gain_ci95"]),
            *(measure.text(each[key]) for key in extra),
        ]
        for name, each in models.items()
    ]
    title = f"{measure.name.capitalize()} on {measure.problems(models['base']['n'], split)}"
    headings = ["model", measure.heading, "95% interval", "gain on base", *map(_words, extra)]
    return Table(title, headings, rows)


def baselines_on_benchmarks(metrics: Mapping[str, Any]) -> Iterator[Table]:
    """For each benchmark, the baselines' scores with the final model's gain on each."""
    for source, models in metrics.get("benchmarks", {}).items():
        measure = leading_measure(models["base"])
        rows = [
            [
                name,
                measure.text(own[measure.key]),
                measure.interval(own["ci95"]),
                measure.gain(own["gain_ci95"]),
                measure.gain(own["final_gain_ci95"]),
            ]
            for name, figures in metrics.get("baselines", {}).items()
            if (own := figures.get("benchmarks", {}).get(source))
        ]
        if rows:
            title = f"Baselines on {measure.problems(models['base']['n'], source)}"
            gains = ["gain on base", "final model's gain on it"]
            yield Table(title, ["baseline", measure.heading, "95% interval", *gains], rows)


def cautions(scores: Scores, split: str = "test") -> Iterator[str]:
    """Sentences on what a reader of the scores must know, each said once."""
    for measure, models in _by_measure(scores).items():
        problems = measure.problems(models["base"]["n"], split)
        counts = {name: each.get("prompts_too_long", 0) for name, each in models.items()}
        for count in dict.fromkeys(filter(None, counts.values())):
            names = ", ".join(name for name in counts if counts[name] == count)
            fate = "Those score 0." if measure.is_share else "Those are scored in windows."
            yield f"The context of {names} is too short for {count:,} of the {problems}. {fate}"
        if count := models["base"].get("n_model_labelled"):
            yield f"{count:,} of the {problems} are model-labelled: a teacher wrote their replies."


def _by_measure(scores: Scores) -> dict[Measure, Figures]:
    parts = {name: figures_by_measure(each) for name, each in scores.items()}
    return {
        measure: {name: own[measure] for name, own in parts.items() if measure in own}
        for measure in parts["base"]
    }


def _episodes(models: Figures, measure: Measure, title: str) -> Table:
    rows = [
        [
            name,
            measure.text(each[measure.key]),
            f"{each['mean_score']:.3f}",
            f"{each['mean_turns']:.1f}",
            f"{each['environment_failures']:,}",
        ]
        for name, each in models.items()
        if "mean_turns" in each
    ]
    return Table(title, ["model", "solved", "mean score", "mean turns", "environment failed"], rows)


def _partial_credit(models: Figures, title: str) -> Table:
    rows = [
        [name, f"{each['mean_score']:.3f}", "{:.3f} to {:.3f}".format(*each["mean_score_ci95"])]
        for name, each in models.items()
        if "mean_score" in each
    ]
    return Table(title, ["model", "mean score", "95% interval"], rows)


def _graders_own(figures: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in figures.items() if key not in _OF_EVERY_GRADER}


def _graders_tables(models: Figures, scope: str, final: str | None) -> Iterator[Table]:
    """A table for each figure, by its shape: a number, a number for each name, or records."""
    last = final if final and final in models else list(models)[-1]
    for key, value in models[last].items():
        title = f"{key[0].upper()}{_words(key)[1:]}{scope}"
        having = {name: each[key] for name, each in models.items() if key in each}
        if isinstance(value, Mapping):
            ends = {name: having[name] for name in ("base", last) if name in having}
            weakest = sorted(value, key=value.__getitem__)[:MOST_ROWS]
            rows = [[_cell(n), *(_cell(each.get(n)) for each in ends.values())] for n in weakest]
            part = f", the lowest {MOST_ROWS}" if len(value) > MOST_ROWS else ""
            table = Table(title + part, ["", *ends], rows)
        elif isinstance(value, list):
            rows = [[*map(_cell, record.values())] for record in value[:MOST_ROWS]]
            headings = [*map(_words, value[0])] if value else []
            table = Table(f"{title}, for {last}", headings, rows, len(headings) - 1)
        else:
            table = Table(title, ["model", _words(key)], [[n, _cell(v)] for n, v in having.items()])
        if table.rows:
            yield table


def _words(key: str) -> str:
    return key.replace("_", " ").replace("f1", "F1")


def _cell(value: object) -> str:
    if value is None:
        return "(none)"
    return f"{value:.3f}" if isinstance(value, float) else excerpt(str(value))
