"""Which versioned parts a stage uses under given settings."""

from collections.abc import Iterable, Iterator

from nightschool.config.base import is_plugin
from nightschool.config.endpoint import ServedModel
from nightschool.config.settings import Settings
from nightschool.config.stages.compression import is_k_quant, listed
from nightschool.core.stages import STAGES, Stage
from nightschool.core.versions import PARTS, Part

VERSIONED: dict[str, Part] = {f"stage {each.module}": each for each in STAGES.values()} | PARTS
"""All that declares a version, by its name in a pin."""


def parts_used(stage: Stage, settings: Settings) -> dict[str, Part]:
    """The stage itself, and each grader, tool, method and sampler that it may call."""
    names = [f"stage {stage.module}"]
    # Even when it is disabled, synthesize grades the worked solutions and runs their tool calls.
    if settings.enabled(stage.name) or stage.name == "synthesize":
        names += [*_tools(stage, settings), *_environments(stage, settings)]
        if _grades(stage, settings):
            names += _graders(stage, settings)
    if settings.enabled(stage.name):
        names += [*_samplers(stage, settings), *_methods(stage, settings)]
    return {name: VERSIONED[name] for name in sorted(set(names))}


def libraries_used(stages: Iterable[str], settings: Settings) -> set[str]:
    """The libraries that the enabled ones among these stages will probably import."""
    return {
        library
        for stage in filter(settings.enabled, stages)
        for part in parts_used(STAGES[stage], settings).values()
        for library in part.libraries
    }


def _grades(stage: Stage, settings: Settings) -> bool:
    if stage.name == "prefer":
        return not settings.prefer.pairs
    if stage.name == "scorer":
        return not settings.scorer.labels
    return stage.name != "distill" or settings.distill.method == "text" or "dev" in stage.grades


def _graders(stage: Stage, settings: Settings) -> Iterator[str]:
    """A benchmark's grader is no part of training, so adding a benchmark retrains nothing."""
    for source in settings.data.sources:
        if stage.grades and source.role in ("split", *stage.grades):
            yield f"grader {'plug-in' if is_plugin(source.grader) else source.grader}"
            if source.judge.model and stage.name != "ingest":
                yield _sampler(source.judge.model)


def _environments(stage: Stage, settings: Settings) -> Iterator[str]:
    for source in settings.data.sources:
        if source.environment and stage.grades and source.role in ("split", *stage.grades):
            yield "environments"
            if not is_plugin(source.environment):
                yield f"environment {source.environment}"
            if source.episodes.user and stage.name not in ("ingest", "curate"):
                yield _sampler(source.episodes.user.model)


def _tools(stage: Stage, settings: Settings) -> Iterator[str]:
    if "prompt" in stage.settings and (tools := settings.prompt.tools):
        yield "tool calling"
        yield from (f"tool {name}" for name in ("python", "search") if getattr(tools, name))


def _samplers(stage: Stage, settings: Settings) -> Iterator[str]:
    if stage.name == "synthesize" and settings.synthesize.int8:
        yield "int8 kernels"
    quantize = settings.quantize
    if "W8A8" in listed(quantize.scheme):
        compares = len(listed(quantize.scheme)) * len(listed(quantize.method)) > 1
        if stage.name in ("evaluate@quantize", "search") or (stage.name == "quantize" and compares):
            yield "int8 kernels"
    match stage.module:
        case "curate":
            yield from map(_sampler, settings.data.teachers())
        case "synthesize":
            yield _sampler(settings.synthesize.teacher)
        case "prefer" if not settings.prefer.pairs:
            yield "local sampler"
        case "scorer" if not settings.scorer.labels:
            yield "local sampler"
        case "distill" if settings.distill.method != "logits" or settings.budget.compares:
            yield "local sampler"
        case "sft" if settings.sft.dev_every:
            yield "local sampler"
        case "evaluate" if stage.name == "evaluate@base":
            yield from map(_sampler, [None, *settings.evaluate.baselines])
        case "difficulty" | "select" | "rl" | "merge" | "quantize" | "evaluate" | "search":
            yield "local sampler"


def _sampler(model: str | ServedModel | None) -> str:
    return "endpoint sampler" if isinstance(model, ServedModel) else "local sampler"


def _methods(stage: Stage, settings: Settings) -> Iterator[str]:
    """A part is named for the setting that turns it on, with the value that chooses it."""
    if "budget" in stage.settings and settings.budget.size:
        yield "budget"
        if stage.name == "distill":
            yield from ("distill.prune_width", "distill.vocabulary", "distill.rounding")
    if stage.name == "quantize" and any(map(is_k_quant, listed(settings.quantize.gguf))):
        yield "importance matrix"
    scores = {"synthesize": settings.synthesize.search, "rl": settings.rl.uses_scorer}
    if scores.get(stage.name) or stage.name in ("scorer", "search"):
        yield "verifier"
    if stage.name == "prefer" and settings.prefer.chosen == "step":
        yield "prefer.chosen step"
    section = getattr(settings, stage.name, None)
    for key, value in section or ():
        if value and f"{stage.name}.{key}" in PARTS:
            yield f"{stage.name}.{key}"
        elif key in ("method", "select"):
            yield from (f"{stage.name}.{key} {choice}" for choice in listed(value))
        elif key == "advantage" and f"{stage.name}.advantage {value}" in PARTS:
            yield f"{stage.name}.advantage {value}"
        elif key in ("advantage", "loss") and f"{stage.name}.method {value}" in PARTS:
            yield f"{stage.name}.method {value}"  # Each is named for the method that brought it.
