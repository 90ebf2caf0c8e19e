"""The sentences that open the report. They claim no difference that the intervals do not show."""

from nightschool.core.workspace import GGUF
from nightschool.evaluation.report import figures
from nightschool.evaluation.report.lineage import stages_behind
from nightschool.evaluation.report.metrics import gain
from nightschool.evaluation.report.results import RunResults


def headline(results: RunResults) -> str:
    base, final = results.models["base"], results.models[results.final]
    solves = f"solves {figures.percent(final['accuracy'])} of {final['n']:,} test problems"
    if results.final == "base":
        return f"The base model {solves}, and no stage made another."
    low, high = final["gain_ci95"]
    change = "up from" if low > 0 else "down from" if high < 0 else "no clear change from"
    share = figures.ratio(final["bytes"], base["bytes"])
    size = "the same" if share == "100% of" else f"{share} the"
    subject = "The final model's GGUF file" if results.final == "gguf" else "The final model"
    return f"{subject} {solves}, {change} {figures.percent(base['accuracy'])}, at {size} size."


def what_was_lost(results: RunResults) -> str:
    """A sentence that compares the final model with the most accurate one."""
    best, final = results.best, results.final
    if best == final:
        return "" if final == "base" else "No earlier stage scores higher."
    kept = results.models[final]["accuracy"] / results.models[best]["accuracy"]
    ends = gain(results.test[best], results.test[final])
    return (
        f"It keeps {kept:.0%} of the accuracy of the best stage, {best}: "
        f"{'a clear loss' if ends[1] < 0 else 'a loss that may be chance'} "
        f"({figures.gain(ends)} points)."
    )


def final_path(results: RunResults) -> str | None:
    if results.final == "gguf":
        return f"artifacts/quantize/model/{GGUF}"
    made = stages_behind(results.workspace, results.final)
    return f"artifacts/{made[-1]}/model" if made else None
