"""Sentences on what a size budget cost, which the terminal, the page and the card each escape."""

from collections.abc import Iterator, Mapping
from typing import Any

from nightschool.evaluation.report.figures import size
from nightschool.types.measure import leading_measure

_PARTS = {
    "layers": "{:,} of {:,} layers",
    "mlp_width": "{:,} of {:,} MLP channels",
    "vocabulary": "{:,} of {:,} tokens in the vocabulary",
}


def budget_sentences(budget: Mapping[str, Any] | None) -> list[str]:
    """The file's size, its score on dev before and after, and what was cut, from metrics.json."""
    if not budget:
        return []
    file = "The GGUF file" if budget["format"] == "gguf" else "The quantized model"
    fit = "of its" if budget["used"] <= budget["bytes"] else "and is over its"
    taken = f"{file} takes {size(budget['used'])} {fit} budget of {size(budget['bytes'])}."
    return [taken, *_cuts(budget), *_cost(budget)]


def _cuts(budget: Mapping[str, Any]) -> Iterator[str]:
    student, teacher = budget.get("student"), budget.get("teacher")
    if not (student and teacher):
        return
    kept = [
        words.format(student[part], teacher[part])
        for part, words in _PARTS.items()
        if student[part] and teacher[part] and student[part] < teacher[part]
    ]
    done = []
    if kept:
        done.append(f"keeps {' and '.join(filter(None, [', '.join(kept[:-1]), kept[-1]]))}")
    if student["rounding"]:
        done.append(f"was distilled with the rounding of {student['rounding']}")
    if done:
        yield f"It {', and '.join(done)}."
    if (growth := budget.get("held_out_growth")) is not None:
        more = f"{growth:.1%} more" if growth >= 0.0005 else "no more"
        yield f"With the trimmed vocabulary, held-out text takes {more} tokens."


def _cost(budget: Mapping[str, Any]) -> Iterator[str]:
    subject = "it has"
    if budget["format"] == "gguf" and budget["after"] != "gguf":
        yield "It was not evaluated, because llama-server was not on the PATH."
        is_rounded = (budget.get("student") or {}).get("rounding")
        weights = "have the file's rounding" if is_rounded else "are not yet rounded as the file's"
        subject = f"the distill model, whose weights {weights}, has"
    if not (dev := budget.get("dev")):
        yield "What the budget cost is not known, since there are no scores on dev to compare."
        return
    measure, ends = leading_measure(dev), dev["gain_ci95"]
    low, high = ends or (0, 0)
    worse, better = ("loss", "gain") if measure.is_share else ("rise", "fall")
    change = (
        f"a clear {worse if high < 0 else better}" if low > 0 or high < 0 else "no clear change"
    )
    if ends:
        gain = measure.gain(ends)
        change += f" ({gain} points)" if measure.is_share else f" (a gain of {gain})"
    after, before = (measure.text(dev[key]) for key in (measure.key, f"{measure.key}_before"))
    article = "an" if measure.is_share else "a"
    yield (
        f"On {measure.problems(dev['n'], 'dev')} {subject} {article} {measure.heading} of {after}, "
        f"against {before} for {budget['before']}, the model before compression: {change}."
    )
