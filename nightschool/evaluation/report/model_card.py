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
from nightschool.evaluation.report.lineage import (
    Parent,
    hub_datasets,
    parents,
    stages_behind,
    training_sources,
)
from nightschool.evaluation.report.metrics import Scores

_TOOLS = (
    "It was trained and scored with tools. When a turn ends in a call, run the call and send back "
    "the result as the next turn, or it will give no answer."
)


def card(
    workspace: Workspace, settings: Settings, stage: str, scores: Scores, title: str, summary: str
) -> str:
    """The model card, in Markdown, of the model that `stage` made."""
    stages, outside = stages_behind(workspace, stage), parents(workspace, settings, stage)
    forms = ["base", *stages, *(["gguf"] if stage == "quantize" and "gguf" in scores else [])]
    sources = training_sources(workspace)
    blocks = [
        f"---\n{_metadata(title, outside, hub_datasets(settings), scores[stage]).to_yaml()}\n---",
        f"# {as_markdown(title)}",
        f"Made from {as_markdown(settings.model.name)} by {', '.join(stages) or 'no stage'}, "
        f"with {sources.total():,} training problems.",
        as_markdown(summary),
        "## Use",
        *_use(workspace, settings, stage),
        *([f"`{GGUF}` is for llama.cpp and Ollama."] if "gguf" in forms else []),
        f"## On {scores['base']['n']:,} test problems",
        score_table({name: scores[name] for name in forms}),
        "Each row is the model after that stage. No stage trained on these problems or chose by "
        "them. The intervals do not cover the training seed.",
        "## Parents",
        _table(["Model", "Role", "Revision", "Licence"], map(_parent_row, outside)),
        "Each licence is the one that the parent's own card declares. This card declares none: "
        "check the parents' terms, and the data's, before you pass the model on.",
        "## Training data",
        _table(["Source", "Problems"], ([name, f"{n:,}"] for name, n in sources.most_common())),
    ]
    if "prefer" in stages and settings.prefer.pairs:
        blocks.append(f"The preference pairs are those of {as_markdown(settings.prefer.pairs)}.")
    return "\n\n".join(blocks) + "\n"


def score_table(scores: Scores) -> str:
    rows = (
        [
            name,
            figures.percent(each["accuracy"]),
            figures.interval(each["ci95"]),
            f"{each['mean_tokens']:.0f}",
            figures.size(each["bytes"]),
        ]
        for name, each in scores.items()
    )
    return _table(["Model", "Accuracy", "95% interval", "Tokens", "Size"], rows)


def as_markdown(text: str) -> str:
    """Escape text as one line of Markdown, so that none of it becomes a link, an image or a tag."""
    return re.sub(
        r"[\\`*_\[\]>&|#~$]|<(?! )", lambda mark: f"&#{ord(mark[0])};", " ".join(text.split())
    )


def _metadata(
    title: str, outside: Sequence[Parent], datasets: list[str], scores: Mapping[str, Any]
) -> ModelCardData:
    result = EvalResult(
        task_type="text-generation",
        dataset_type="held-out",
        dataset_name=f"{scores['n']:,} held-out problems",
        dataset_split="test",
        metric_type="accuracy",
        metric_value=scores["accuracy"],
    )
    return ModelCardData(
        model_name=" ".join(title.split()),
        library_name="transformers",
        pipeline_tag="text-generation",
        tags=["reasoning", "nightschool"],
        base_model=[each.name for each in outside if each.gave_weights and each.revision] or None,
        datasets=datasets or None,
        eval_results=[result],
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


def _quoted(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def _parent_row(parent: Parent) -> list[str]:
    return [parent.name, parent.role, (parent.revision or "")[:12], parent.licence or "not found"]


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([as_markdown(cell) for cell in r] for r in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
