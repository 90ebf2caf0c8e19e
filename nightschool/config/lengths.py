"""The stages' limits on length: how they follow `prompt.max_tokens`, and where they disagree."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nightschool.config.base import Section
from nightschool.config.stages.compression import listed

if TYPE_CHECKING:
    from nightschool.config.settings import Settings

PROMPT_ROOM = 1536
"""What a `max_length` adds for the prompt. It is the gap between the two defaults, 2048 and 512."""

_SAMPLING = ("difficulty", "synthesize", "prefer", "rl", "merge", "distill", "quantize", "evaluate")
_TRAINING = ("sft", "prefer", "scorer", "distill", "quantize")


def with_lengths(values: Any) -> Any:
    """The values of params.yaml, with each length that is left out following `prompt.max_tokens`.

    This comes before validation, which holds other settings to the lengths. Whatever is malformed
    is left for validation to explain.
    """
    prompt = values.get("prompt") if isinstance(values, dict) else None
    tokens = prompt.get("max_tokens") if isinstance(prompt, dict) else None
    if type(tokens) is not int or tokens < 1:
        return values

    def following(section: Any, **lengths: int) -> Any:
        return lengths | (section or {}) if isinstance(section, dict | None) else section

    values, length = dict(values), tokens + PROMPT_ROOM
    for name in _SAMPLING:
        values[name] = following(values.get(name), max_tokens=tokens)
    for name in _TRAINING:
        values[name] = following(values.get(name), max_length=length)
    synthesize = values["synthesize"]
    if isinstance(synthesize, dict) and synthesize.get("self_training") is not None:
        synthesize["self_training"] = following(synthesize["self_training"], max_length=length)
    return values


def length_warnings(settings: "Settings") -> Iterator[tuple[str, str]]:
    """Each stage that would cut or drop what other stages allow, with a sentence that says so."""

    def allowed(*stages: str, beside: Section, key: str) -> tuple[int, str]:
        # A limit that the user chose is not held to a default, or to evaluate's, which often leaves
        # more room than answers need.
        if key in beside.model_fields_set:
            stages = tuple(
                s for s in stages if "max_tokens" in getattr(settings, s).model_fields_set
            )
        else:
            stages += ("evaluate",)
        limits = [(getattr(settings, s).max_tokens, s) for s in stages if settings.enabled(s)]
        return max(limits, default=(0, ""))

    distill, quantize = settings.distill, settings.quantize
    candidates = len(listed(quantize.scheme)) * len(listed(quantize.method))
    sampling = {
        "merge": True,
        "distill": distill.method != "logits" or settings.budget.compares,
        "quantize": candidates > 1 or len(listed(quantize.gguf)) > 1,
    }
    for stage in (name for name, samples in sampling.items() if samples and settings.enabled(name)):
        section = getattr(settings, stage)
        tokens, source = allowed("synthesize", "rl", beside=section, key="max_tokens")
        if section.max_tokens < tokens:
            yield (
                stage,
                (
                    f"{stage} cuts answers off at {section.max_tokens:,} tokens, and "
                    f"{source}.max_tokens allows {tokens:,}. Raise {stage}.max_tokens, or leave it "
                    "out and set prompt.max_tokens."
                ),
            )

    if settings.select.enabled and settings.select.max_tokens < settings.rl.max_tokens:
        yield (
            "select",
            (
                f"select counts answers of over {settings.select.max_tokens:,} tokens as wrong, "
                f"and rl.max_tokens allows {settings.rl.max_tokens:,}. Raise select.max_tokens, "
                "or leave it out."
            ),
        )

    traces = "synthesize"
    training = {
        "sft": (settings.sft, traces),
        "synthesize.self_training": (settings.synthesize.self_training, traces),
        "prefer": (None if settings.prefer.pairs else settings.prefer, "prefer"),
        "scorer": (None if settings.scorer.labels else settings.scorer, "scorer"),
        "distill": (distill, traces if distill.method == "logits" else "distill"),
        "quantize": (None if listed(quantize.method) == ["rtn"] else quantize, traces),
    }
    for key, (section, writer) in training.items():
        stage = key.partition(".")[0]
        if section is None or not settings.enabled(stage):
            continue
        tokens, source = allowed(writer, beside=section, key="max_length")
        if section.max_length <= tokens:
            yield (
                stage,
                (
                    f"{key} leaves out examples of over {section.max_length:,} tokens with their "
                    f"prompts, and {source}.max_tokens allows answers of {tokens:,}. Raise "
                    f"{key}.max_length, or leave it out and set prompt.max_tokens."
                ),
            )
