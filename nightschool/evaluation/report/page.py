"""The report: one page of HTML that needs no network."""

import json
from base64 import b64encode
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined

from nightschool.core.console import duration
from nightschool.evaluation.report import (
    bars,
    curves,
    figures,
    reasons,
    search,
    tables,
    timings,
    verdict,
)
from nightschool.evaluation.report.audit import without_solving
from nightschool.evaluation.report.breakdowns import VERDICTS, Groupings, changes, shortened
from nightschool.evaluation.report.budget import budget_sentences
from nightschool.evaluation.report.charts import Axis
from nightschool.evaluation.report.metrics import Manifests
from nightschool.evaluation.report.results import RunResults
from nightschool.evaluation.report.search_charts import search_charts
from nightschool.evaluation.report.stored import Scores
from nightschool.evaluation.scores import Answer, gain
from nightschool.types.measure import MEASURES, leading_measure

MOST_GROUPS = 30
MOST_THUMBNAILS, THUMBNAIL_PIXELS = 4, 160

# In a source checkout, editing one of these reruns the report only because it is named here.
_FILES = ("report.html", "charts.html", "report.css", "search.js")


def render(results: RunResults, groups: Groupings) -> str:
    files = {name: Path(__file__).with_name(name).read_text(encoding="utf-8") for name in _FILES}
    environment = Environment(
        loader=DictLoader(files),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = figures.percent, figures.size, figures.number, figures.ratio, duration, shortened
    environment.filters |= {each.__name__: each for each in (*formats, leading_measure)}

    thumbnail = cache(partial(results.workspace.images.data_url, within=THUMBNAIL_PIXELS))

    def thumbnails(answer: Answer) -> list[str]:
        return [thumbnail(name) for name in (answer.get("images") or ())[:MOST_THUMBNAILS]]

    manifests, test = results.manifests, results.leading
    splits = _splits(results)
    further = [each for split in splits for each in tables.further_tables(*split, results.final)]
    return environment.get_template("report.html").render(
        style=files["report.css"],
        script=files["search.js"],
        script_hash=b64encode(sha256(files["search.js"].encode()).digest()).decode(),
        results=results,
        measure=results.measure,
        measures=MEASURES,
        verdicts=VERDICTS.get(results.measure),
        further=[*further, *tables.baselines_on_benchmarks(results.metrics)],
        cautions=[each for split in splits for each in tables.cautions(*split)],
        scale=_scale(results),
        tools=results.settings.prompt.tools,
        headline=verdict.headline(results),
        lost=verdict.what_was_lost(results),
        against_baselines=verdict.against_baselines(results),
        timings=timings,
        budget=budget_sentences(results.metrics.get("budget")),
        without_solving=without_solving,
        path=verdict.final_path(results),
        kept=[stage for stage, manifest in manifests.items() if manifest.get("kept")],
        steps={name: gain(test[source], test[name]) for name, source in results.sources.items()},
        choices=_choices(manifests),
        costs=curves.cost_charts(results),
        scaling=curves.scaling_charts(results),
        searching=search.search_sentences(results.metrics),
        search_charts=search_charts(results.metrics),
        search_tables=search.search_tables(results.metrics),
        training=curves.training_charts(results),
        groups=_telling(groups),
        groups_left_out=max(map(len, groups.values())) > MOST_GROUPS,
        funnel=bars.funnel(results),
        histogram=bars.histogram(results),
        histogram_before_rl=bars.histogram(results, "select"),
        times=bars.times(results),
        failures=reasons.failures(results),
        changes=changes(results),
        thumbnails=thumbnails,
        settings={
            stage: json.dumps(manifest["pin"].get("settings", {}), indent=2, ensure_ascii=False)
            for stage, manifest in manifests.items()
        },
    )


def _splits(results: RunResults) -> list[tuple[Scores, str]]:
    """The scores on test and on each benchmark, with the baselines' after the run's own."""
    metrics = results.metrics
    # The suffix also keeps a baseline from taking the place of a stage of the same name.
    outside = {f"{name} (baseline)": each for name, each in metrics.get("baselines", {}).items()}
    splits = [
        (results.models | {name: each for name, each in outside.items() if "n" in each}, "test")
    ]
    for source, scores in metrics.get("benchmarks", {}).items():
        theirs = {name: each.get("benchmarks", {}).get(source) for name, each in outside.items()}
        splits.append((scores | {name: each for name, each in theirs.items() if each}, source))
    return splits


def _scale(results: RunResults) -> float:
    """The top of the scale on which the scores are drawn."""
    if results.measure.is_share:
        return 1.0
    drawn = *results.models.values(), *results.baseline_scores.values()
    tops = (max(each["ci95"] or [each[results.measure.key]]) for each in drawn)
    return Axis.covering(tops).high


def _choices(manifests: Manifests) -> list[tuple[str, list[dict[str, Any]], str]]:
    """For each selection made on dev: its title, its candidates, and the name of the one kept."""
    merge, quantize = manifests["merge"], manifests["quantize"]
    choices = [
        ("Merges", merge.get("candidates"), merge.get("chosen")),
        ("Schemes", quantize.get("candidates"), quantize.get("chosen")),
        ("GGUF types", quantize.get("gguf_candidates"), (quantize.get("gguf") or {}).get("type")),
    ]
    return [(what, tried, kept) for what, tried, kept in choices if tried and kept]


def _telling(groupings: Groupings) -> Groupings:
    """The groups to show: the largest of each kind, without sources if there is only one."""
    sources = ("trained_sources", "unseen_sources")
    alone = sum(len(groupings[kind]) for kind in sources) == 1
    telling = {}
    for kind, groups in groupings.items():
        largest = sorted(groups, key=lambda name: -groups[name]["base"]["n"])[:MOST_GROUPS]
        if largest and not (alone and kind in sources):
            telling[kind] = {name: groups[name] for name in sorted(largest)}
    return telling
