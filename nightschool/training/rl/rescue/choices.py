"""The ways of helping a failed group that the settings turn on."""

from nightschool.config.stages.rl import RlSettings
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.rescue.base import Rescue
from nightschool.training.rl.rescue.critique import Critique
from nightschool.training.rl.rescue.ghpo import Ghpo
from nightschool.training.rl.rescue.nurl import Nurl
from nightschool.training.rl.rescue.replay import Replay
from nightschool.training.rl.rescue.scaffold import Scaffold

RETRIES: dict[str, type[Rescue]] = {"hint": Nurl, "scaffold": Scaffold, "critique": Critique}


def choose_rescues(
    train_set: RlProblems, chat: ChatFormat, settings: RlSettings
) -> dict[str, Rescue]:
    """By their settings' names, the cheapest first. Each is tried on the groups that still fail."""
    kinds: dict[str, type[Rescue] | None] = {
        "replay": Replay if settings.replay else None,
        "hints": Ghpo if settings.hints else None,
        "retry": RETRIES[settings.retry.method] if settings.retry else None,
    }
    return {name: kind(train_set, chat, settings) for name, kind in kinds.items() if kind}
