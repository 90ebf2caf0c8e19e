"""A release's model card, in the Hugging Face hub's form."""

import json
import re
from collections.abc import Mapping
from typing import Any

from nightschool.gate.candidate import Candidate
from nightschool.report import figures
from nightschool.workspace import MODELS


def model_card(
    release: str,
    candidate: Candidate,
    decision: Mapping[str, Any],
    scores: Mapping[str, Mapping[str, Any]],
) -> str:
    settings, base = candidate.settings, candidate.base
    lineage = [s for s in MODELS[1 : MODELS.index(candidate.stage) + 1] if settings.enabled(s)]
    lines = [
        "---",
        "library_name: transformers",
        "pipeline_tag: text-generation",
        *([f"base_model: {json.dumps(base.location)}"] if base.revision else []),
        "---",
        "",
        f"# {release}",
        "",
        f"Made from {as_markdown(settings.model.name)} by {', '.join(lineage)}, with "
        f"{candidate.data['problems']['train']:,} training problems.",
        "",
        as_markdown(decision["why"]),
        "",
        f"## On {scores['base']['n']:,} test problems",
        "",
        score_table({name: scores[name] for name in ("base", *lineage)}),
        "",
        "## Use",
        "",
    ]
    if system := settings.prompt.system:
        lines += ["Use its chat template, with this system message:", ""]
        lines += [f"    {line}" for line in system.splitlines()]
    else:
        lines += ["Use its chat template, with no system message."]
    lines += ["", "`run/` holds the report, the settings and the gate's decision.", ""]
    return "\n".join(lines)


def score_table(scores: Mapping[str, Mapping[str, Any]]) -> str:
    rows = ["| Model | Accuracy | 95% interval | Tokens | Size |", "|---|--:|--:|--:|--:|"]
    for name, each in scores.items():
        accuracy = f"{figures.percent(each['accuracy'])} | {figures.interval(each['ci95'])}"
        cost = f"{each['mean_tokens']:.0f} | {figures.size(each['bytes'])}"
        rows.append(f"| {name} | {accuracy} | {cost} |")
    return "\n".join(rows)


def as_markdown(text: str) -> str:
    """One line in which nothing that a user wrote becomes a link, an image or a tag."""
    return re.sub(
        r"[\\`*_\[\]>&|#~$]|<(?! )", lambda mark: f"&#{ord(mark[0])};", " ".join(text.split())
    )
