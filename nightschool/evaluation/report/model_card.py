"""The model card, in the Hugging Face hub's form: for a run's last model, and for a release."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from nightschool.config.settings import Settings
from nightschool.core.records import read_manifest
from nightschool.core.workspace import GGUF, Workspace
from nightschool.evaluation.report import figures
from nightschool.evaluation.report.budget import budget_sentences
from nightschool.evaluation.report.lineage import (
    Parent,
    hub_datasets,
    model_labelled,
    parents,
    pinned_start,
    stages_behind,
    training_sources,
)
from nightschool.evaluation.report.stored import Scores, every_form
from nightschool.evaluation.report.tables import cautions, further_tables
from nightschool.evaluation.report.timings import method, speed_sentences, timing_table
from nightschool.models.warm_start import Start
from nightschool.types.measure import AGREEMENT, figures_by_measure, leading_measure

_TOOLS = (
    "It was trained and scored with tools. When a turn ends in a call, run the call and send back "
    "the result as the next turn, or it will give no answer."
)


def card(
    workspace: Workspace,
    settings: Settings,
    stage: str,
    metrics: Mapping[str, Any],
    title: str,
    summary: str,
) -> str:
    """The model card, in Markdown, of the model that `stage` made."""
    scores = every_form(metrics)
    stages, outside = stages_behind(workspace, stage), parents(workspace, settings, stage)
    forms = ["base", *stages, *(["gguf"] if stage == "quantize" and "gguf" in scores else [])]
    sources, shown = training_sources(workspace), {name: scores[name] for name in forms}
    measure = leading_measure(scores["base"])
    task = "image-text-to-text" if workspace.ingested_images.folder.exists() else "text-generation"
    metadata = _metadata(title, task, outside, hub_datasets(settings), scores[stage])
    blocks = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# {as_markdown(title)}",
        f"Made from {as_markdown(settings.model.name)} by {', '.join(stages) or 'no stage'}, "
        f"with {sources.total():,} training problems.",
        as_markdown(summary),
        "## Use",
        *_use(workspace, settings, stage),
        *([f"`{GGUF}` is for llama.cpp and Ollama."] if "gguf" in forms else []),
        f"## On {measure.problems(scores['base']['n'], 'test')}",
        score_table(shown),
        "Each row is the model after that stage. No stage trained on these problems or chose by "
        "them. The intervals do not cover the training seed.",
        *map(as_markdown, cautions(shown)),
        *(
            f"### {as_markdown(table.title)}\n\n{_table(table.headings, table.rows)}"
            for table in further_tables(shown)
        ),
        *_speed(metrics.get("timing"), forms),
        *(_budget(metrics.get("budget")) if stage == "quantize" else ()),
        "## Parents",
        _table(["Model", "Role", "Revision", "Licence"], map(_parent_row, outside)),
        "Each licence is the one that the parent's own card declares. This card declares none: "
        "check the parents' terms, and the data's, before you pass the model on.",
        *_lineage(pinned_start(workspace)),
        "## Training data",
        _table(["Source", "Problems"], ([name, f"{n:,}"] for name, n in sources.most_common())),
    ]
    if count := model_labelled(workspace):
        blocks.append(
            f"{count:,} of the training problems are model-labelled: their answers are a "
            "teacher's, and may be wrong."
        )
    if "prefer" in stages and settings.prefer.pairs:
        blocks.append(f"The preference pairs are those of {as_markdown(settings.prefer.pairs)}.")
    return "\n\n".join(blocks) + "\n"


def score_table(scores: Scores) -> str:
    measure = leading_measure(scores["base"])
    rows = (
        [
            name,
            measure.text(each[measure.key]),
            measure.interval(each["ci95"]),
            f"{each['mean_tokens']:.0f}"
            if measure.is_share
            else measure.text(each["loss_per_token"]),
            figures.size(each["bytes"]),
        ]
        for name, each in scores.items()
    )
    tokens = "Tokens" if measure.is_share else "Loss per token"
    return _table(["Model", measure.name.capitalize(), "95% interval", tokens, "Size"], rows)


def as_markdown(text: str) -> str:
    """Escape text as one line of Markdown, so that none of it becomes a link, an image or a tag."""
    return re.sub(
        r"[\\`*_\[\]>&|#~$]|<(?! )", lambda mark: f"&#{ord(mark[0])};", " ".join(text.split())
    )


def _metadata(
    title: str, task: str, outside: Sequence[Parent], datasets: list[str], scores: Mapping[str, Any]
) -> ModelCardData:
    results = [
        EvalResult(
            task_type=task,
            dataset_type=f"held-out-{measure.part}" if place else "held-out",
            dataset_name=measure.problems(part["n"], "held-out"),
            dataset_split="test",
            metric_type=measure.key,
            metric_name=measure.name if measure == AGREEMENT else None,
            metric_value=part[measure.key],
        )
        for place, (measure, part) in enumerate(figures_by_measure(scores).items())
    ]
    return ModelCardData(
        model_name=" ".join(title.split()),
        library_name="transformers",
        pipeline_tag=task,
        tags=["reasoning", "nightschool"],
        base_model=[each.name for each in outside if each.gave_weights and each.revision] or None,
        datasets=datasets or None,
        eval_results=results,
    )


def _use(workspace: Workspace, settings: Settings, stage: str) -> Iterator[str]:
    prompt: Mapping[str, Any] = {"system": settings.prompt.system, "tools": None}
    if settings.prompt.tools:
        yield _TOOLS
        prompt = read_manifest(workspace.artifacts(f"evaluate@{stage}"))["prompt"]
    if prompt["system"]:
        yield "Use its chat template, with this system message:"
        yield _quoted(prompt["system"])
    else:
        yield "Use its chat template, with no system message."
    if prompt["tools"]:
        yield "Give the template these `tools`:"
        yield _quoted(json.dumps(prompt["tools"], indent=2))
    for source in settings.data.sources:
        labels = ", ".join(sorted(source.labels or ["(every label, sorted, with commas between)"]))
        added = f"Labels: {labels}" if source.show_labels else None, source.instruction
        lines = "\n\n".join(filter(None, added))
        if lines and source.role in ("split", "train"):
            yield f"The questions of {as_markdown(source.path)} ended with this, as yours should:"
            yield _quoted(lines)


def _speed(timing: Mapping[str, Any] | None, forms: Sequence[str]) -> Iterator[str]:
    """The timing, if its model is one that the card describes."""
    if timing and (timed := list(timing["models"])[-1]) in forms:
        table = timing_table(timing)
        yield "## Speed"
        yield as_markdown(" ".join(speed_sentences(timing, timed)))
        yield _table(table.headings, table.rows)
        yield as_markdown(method(timing))


def _budget(budget: Mapping[str, Any] | None) -> Iterator[str]:
    if sentences := budget_sentences(budget):
        yield "## Size budget"
        yield as_markdown(" ".join(sentences))


def _lineage(start: Start | None) -> Iterator[str]:
    if start:
        yield "## Lineage"
        yield (
            f"Training went on from the release {start.release}, on the problems that were new to "
            f"it and {start.replay:.0%} of the old. Gains are measured from the base model all the "
            "same. Its ancestors, oldest first, may also have been trained on problems that have "
            "since been removed:"
        )
        releases = ["the base model", *start.ancestors, start.release]
        yield "\n".join(f"{number}. {name}" for number, name in enumerate(releases, start=1))


def _quoted(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def _parent_row(parent: Parent) -> list[str]:
    return [parent.name, parent.role, (parent.revision or "")[:12], parent.licence or "not found"]


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([as_markdown(cell) for cell in r] for r in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
