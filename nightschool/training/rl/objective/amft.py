"""AMFT's cheap form: an SFT loss on traces joins RL's loss, with a weight that follows a line."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from nightschool.config.stages.rl import RlSettings
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.spool import Mapped
from nightschool.models.chat.chat_template import NO_LOSS, ChatFormat
from nightschool.training.rl.problems import RlProblems
from nightschool.training.trainer.examples import Example, examples_of
from nightschool.training.trainer.samples import TrainingSample


def sft_weight(settings: RlSettings, step: int) -> float:
    if not (term := settings.sft_term):
        return 0.0
    return term.weight + (term.final_weight - term.weight) * step / max(1, settings.steps - 1)


class Demonstrations:
    """The traces that SFT learns from. Each step takes the next `problems_per_step` of them."""

    def __init__(
        self, train_set: RlProblems, chat: ChatFormat, settings: RlSettings, seed: int
    ) -> None:
        self._rows = Mapped(partial(_rows, chat), train_set.demonstrations)
        self._settings = settings
        # RL's passes are sized for its own rollouts, and a longer reply would be cut off anyway.
        fitting = [
            n
            for n, rows in enumerate(self._rows)
            if sum(sum(row.loss_mask) for row in rows) <= settings.max_tokens
        ]
        self._order = sorted(fitting, key=lambda place: digest(seed, "demonstrations", place))
        if settings.sft_term and not fitting:
            raise InputError(
                f"rl.sft_term needs traces of at most {settings.max_tokens} tokens, and there are "
                "none. Add worked solutions, enable synthesize, or raise rl.max_tokens."
            )

    def rows(self, step: int) -> list[TrainingSample]:
        if not sft_weight(self._settings, step):
            return []
        size = self._settings.problems_per_step
        turns = range(step * size, (step + 1) * size)
        return [row for turn in turns for row in self._rows[self._order[turn % len(self._order)]]]


def _rows(chat: ChatFormat, trace: Mapping[str, Any]) -> list[TrainingSample]:
    return [*map(_row, examples_of(trace, chat))]


def _row(example: Example) -> TrainingSample:
    tokens, own = tuple(example["input_ids"]), tuple(each != NO_LOSS for each in example["labels"])
    start = own.index(True)
    ones = (1.0,) * (len(tokens) - start)
    return TrainingSample(tokens[:start], tokens[start:], own[start:], ones, kind="demonstration")
