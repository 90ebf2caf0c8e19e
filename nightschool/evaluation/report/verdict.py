"""The sentences that open the report. They claim no difference that the intervals do not show."""

from nightschool.core.workspace import GGUF
from nightschool.evaluation.report import figures
from nightschool.evaluation.report.lineage import stages_behind
from nightschool.evaluation.report.metrics import gain
from nightschool.evaluation.report.results import RunResults


def headline(evidence: RunResults) -> str:
    base, final = evidence.models["base"], evidence.models[evidence.final]
    solves = f"solves {figures.percent(final['accuracy'])} of {final['n']:,} test problems"
    if evidence.final == "base":
        return f"The base model {solves}, and no stage made another."
    low, high = final["gain_ci95"]
    change = "up from" if low > 0 else "down from" if high < 0 else "no clear change from"
    share = figures.ratio(final["bytes"], base["bytes"])
    size = "the same" if share == "100% of" else f"{share} the"
    return (
        f"The final model {solves}, {change} {figures.percent(base['accuracy'])}, at {size} size."
    )


def what_was_lost(evidence: RunResults) -> str:
    """The final model against the most accurate one."""
    best, final = evidence.best, evidence.final
    if best == final:
        return "" if final == "base" else "No earlier stage scores higher."
    kept = evidence.models[final]["accuracy"] / evidence.models[best]["accuracy"]
    ends = gain(evidence.test[best], evidence.test[final])
    return (
        f"It keeps {kept:.0%} of the accuracy of the best stage, {best}: "
        f"{'a clear loss' if ends[1] < 0 else 'a loss that may be chance'} "
        f"({figures.gain(ends)} points)."
    )


def final_path(evidence: RunResults) -> str | None:
    if evidence.final == "gguf":
        return f"artifacts/quantize/model/{GGUF}"
    made = stages_behind(evidence.workspace, evidence.final)
    return f"artifacts/{made[-1]}/model" if made else None
