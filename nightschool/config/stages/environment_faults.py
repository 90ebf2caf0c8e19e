"""The settings that cannot be used on a source's episodes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nightschool.config.settings import Settings


def environment_faults(settings: "Settings") -> Iterator[str]:
    played = [source for source in settings.data.sources if source.environment]
    trained = [source for source in played if source.role in ("split", "train")]
    shortened = [source for source in trained if source.episodes.context_characters]
    rl, prefer, synthesize = settings.rl, settings.prefer, settings.synthesize

    if played and settings.prompt.tools:
        yield f"The environment of {played[0].path} would not run prompt.tools. Remove one of them."

    for_one_reply: dict[str, object] = {
        **{f"rl.{name}": rl.enabled and getattr(rl, name) for name in ("hints", "retry", "replay")},
        f"prefer.chosen={prefer.chosen}": prefer.enabled and prefer.chosen != "sample",
        "synthesize.search": synthesize.enabled and synthesize.search,
    }
    used = [name for name, is_on in for_one_reply.items() if is_on and trained]
    for name in (*used, *["scorer.enabled"] * bool(played and settings.scorer.enabled)):
        source = (trained or played)[0]
        yield f"{name} works on single replies, and {source.path} has an environment."

    for_one_row = {
        "prefer": prefer.enabled and not prefer.pairs,
        f"The advantage {rl.advantage_name}": rl.enabled and rl.advantage_name in ("spo", "tba"),
    }
    for name in (name for name, is_on in for_one_row.items() if is_on and shortened):
        yield (
            f"{name} needs each episode as one sequence, so {shortened[0].path} cannot have "
            "episodes.context_characters."
        )
