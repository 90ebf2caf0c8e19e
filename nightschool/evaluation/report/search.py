"""The scorer and the search in a report: sentences and tables."""

from collections.abc import Mapping
from typing import Any

from nightschool.evaluation.report import figures
from nightschool.evaluation.report.tables import Table
from nightschool.types.measure import leading_measure

Figures = Mapping[str, Any]

NAMES = {
    "greedy": "greedy",
    "majority": "majority vote",
    "best_of_n": "best of N",
    "weighted_vote": "weighted vote",
    "beam": "beam search",
}


def search_sentences(metrics: Figures) -> list[str]:
    """What the scorer is worth, for the page, the terminal and a release's card."""
    sentences = []
    if (held_out := metrics.get("scorer", {}).get("held_out")) and held_out["auroc"] is not None:
        sentences.append(
            f"The {metrics['scorer']['kind']} scorer has an AUROC of {held_out['auroc']:.2f} on "
            f"{held_out['responses']:,} held-out responses."
        )
    if not (search := metrics.get("search")):
        return sentences
    greedy, *others = search["strategies"]
    measure = leading_measure(greedy)
    problems = measure.problems(search["n"], "test")

    def scored(each: Figures) -> str:
        return f"{measure.text(each[measure.key])} for {figures.number(each['mean_tokens'])} tokens"

    if chosen := next((each for each in others if each["chosen"]), None):
        sentences.append(
            f"The search chosen on dev is {strategy_name(chosen)}. On {problems} it gives "
            f"{scored(chosen)}, a gain of {measure.gain(chosen['gain_ci95'])} on the greedy "
            f"answer's {measure.text(greedy[measure.key])}."
        )
        votes = [each for each in others if each["strategy"] == "majority"]
        if votes and chosen["strategy"] != "majority":
            sentences.append(
                f"A majority vote of {votes[-1]['samples']} gives {scored(votes[-1])}."
            )
    else:
        sentences.append("On dev, no search within the budget beat the greedy answer.")
    if (abstaining := search.get("abstaining")) and abstaining["coverage"]:
        sentences.append(
            f"Abstaining below a confidence of {abstaining['threshold']:.2f}, it answers "
            f"{abstaining['coverage']:.0%}. Of those, {measure.text(abstaining['right'])} are "
            f"right ({measure.interval(abstaining['ci95'])}), where {abstaining['wanted']:.0%} "
            "was wanted."
        )
    elif abstaining:
        sentences.append("It abstains on every test problem.")
    return sentences


def search_tables(metrics: Figures) -> list[Table]:
    tables = []
    if search := metrics.get("search"):
        measure = leading_measure(search["strategies"][0])
        headings = [
            "strategy",
            measure.heading,
            "95% interval",
            "gain on greedy",
            "tokens",
            "on dev",
        ]
        rows = [
            [
                strategy_name(each) + (", chosen" if each["chosen"] else ""),
                measure.text(each[measure.key]),
                measure.interval(each["ci95"]),
                measure.gain(each["gain_ci95"]) if each["strategy"] != "greedy" else "",
                figures.number(each["mean_tokens"]),
                measure.text(each["dev"][measure.key]),
            ]
            for each in search["strategies"]
        ]
        tables.append(Table(f"On {measure.problems(search['n'], 'test')}", headings, rows))
    if held_out := metrics.get("scorer", {}).get("held_out"):
        rows = [
            [k, figures.percent(at["right"]), figures.percent(at["pass_at_k"])]
            for k, at in held_out["best_of_k"].items()
        ]
        title = f"The scorer on {held_out['prompts']:,} held-out prompts"
        tables.append(Table(title, ["samples", "its best is right", "any is right"], rows))
    return tables


def strategy_name(strategy: Figures) -> str:
    name, samples = NAMES[strategy["strategy"]], strategy["samples"]
    return (
        name if strategy["strategy"] == "greedy" else f"{name.removesuffix(' of N')} of {samples}"
    )
