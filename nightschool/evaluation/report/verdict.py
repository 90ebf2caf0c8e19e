"""The sentences that open the report. They claim no difference that the intervals do not show."""

from nightschool.core.workspace import GGUF
from nightschool.evaluation.report import figures
from nightschool.evaluation.report.lineage import stages_behind
from nightschool.evaluation.report.results import RunResults
from nightschool.evaluation.report.timings import speed_claim
from nightschool.evaluation.scores import gain
from nightschool.types.measure import ACCURACY, AGREEMENT, LOSS

_SCORED = {
    ACCURACY: "solves {} of {}",
    AGREEMENT: "agrees with the teacher on {} of {}",
    LOSS: "has a loss per byte of {} on {}",
}


def headline(results: RunResults) -> str:
    base, final, measure = results.models["base"], results.models[results.final], results.measure
    problems = measure.problems(final["n"], "test")
    scored = _SCORED[measure].format(measure.text(final[measure.key]), problems)
    if results.final == "base":
        return f"The base model {scored}, and no stage made another."
    low, high = final["gain_ci95"] or (0, 0)
    better, worse = ("up", "down") if measure.is_share else ("down", "up")
    change = better if low > 0 else worse if high < 0 else "no clear change"
    share = figures.ratio(final["bytes"], base["bytes"])
    size = "the same" if share == "100% of" else f"{share} the"
    subject = "The final model's GGUF file" if results.final == "gguf" else "The final model"
    claim = speed_claim(results.metrics.get("timing"), results.final)
    ending = f"at {size} size, and {claim}" if claim else f"at {size} size"
    return f"{subject} {scored}, {change} from {measure.text(base[measure.key])}, {ending}."


def what_was_lost(results: RunResults) -> str:
    """A sentence that compares the final model with the one that scores best."""
    best, final, measure = results.best, results.final, results.measure
    if best == final:
        better = "scores higher" if measure.is_share else "has a lower loss"
        return "" if final == "base" else f"No earlier stage {better}."
    ours, theirs = (results.models[name][measure.key] for name in (final, best))
    ends = gain(results.leading[best], results.leading[final])
    is_clear = ends and ends[1] < 0
    if not measure.is_share:
        return (
            f"Its loss is {measure.text(ours - theirs)} above that of the best stage, {best}: "
            f"{'a clear rise' if is_clear else 'a rise that may be chance'}."
        )
    return (
        f"It keeps {ours / theirs:.0%} of the {measure.heading} of the best stage, {best}: "
        f"{'a clear loss' if is_clear else 'a loss that may be chance'} "
        f"({measure.gain(ends)} points)."
    )


def against_baselines(results: RunResults) -> list[str]:
    """For each baseline, a sentence that compares the final model with it."""
    measure, sentences = results.measure, []
    for name, scores in results.baseline_scores.items():
        ends = scores["final_gain_ci95"]
        low, high = ends or (0, 0)
        standing = "is ahead of" if low > 0 else "is behind" if high < 0 else "cannot be told from"
        by = f" ({measure.gain(ends)}{' points' * measure.is_share})" if ends else ""
        theirs = f"whose {measure.heading} is {measure.text(scores[measure.key])}"
        sentences.append(f"It {standing} the baseline {name}{by}, {theirs}.")
    return sentences


def final_path(results: RunResults) -> str | None:
    if results.final == "gguf":
        return f"artifacts/quantize/model/{GGUF}"
    made = stages_behind(results.workspace, results.final)
    return f"artifacts/{made[-1]}/model" if made else None
