"""Asking a scorer how likely responses are to be right. It loads only if a score is not cached."""

from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.hashing import digest
from nightschool.core.stats import sigmoid
from nightschool.core.versions import PARTS
from nightschool.engines.cache import cache_name
from nightschool.engines.sample_file import CacheFile
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.scorer_format import ScorerDescription, ScorerFormat, ScorerInput
from nightschool.types.message import Message
from nightschool.types.steps import split_steps

if TYPE_CHECKING:
    from nightschool.models.scorer import ScorerModel

REDUCTIONS = {"min": min, "last": lambda scores: scores[-1], "mean": fmean}


class Response(NamedTuple):
    messages: Sequence[Message]
    text: str
    ended: bool = True


class Score(NamedTuple):
    whole: float
    """The probability that the response is right."""
    steps: list[float]
    """A process scorer's probability for each step. The other kinds give just `whole`."""


class Verifier:
    def __init__(
        self, checkpoint: Checkpoint, runtime: RuntimeSettings, cache: Path | None = None
    ) -> None:
        """With `cache`, the folder of the sample cache, scores are kept there."""
        self._checkpoint, self._runtime = checkpoint, runtime
        self.description = ScorerDescription.read(checkpoint)
        name = cache_name(checkpoint.content, "scores", PARTS["verifier"].version)
        self._cache = cache and cache / f"{name}.sqlite"

    def __call__(self, responses: Sequence[Response]) -> list[Score]:
        inputs = [self._encode(each) for each in responses]
        log_odds = self._cached(inputs, self._cache) if self._cache else self.log_odds(inputs)
        reduce = REDUCTIONS[self.description.reduce]
        steps = ([*map(sigmoid, each)] for each in log_odds)
        return [Score(reduce(each), each) for each in steps]  # type: ignore[operator]

    def tokens_read(self, responses: Sequence[Response]) -> int:
        """The cost of scoring responses to one prompt: that once, and each distinct response."""
        if not responses:
            return 0
        prompt = len(self._format.chat.prompt(responses[0].messages))
        return prompt + sum(len(each.tokens) - prompt for each in {*map(self._encode, responses)})

    def log_odds(self, inputs: Sequence[ScorerInput]) -> list[list[float]]:
        return self._model.log_odds(inputs) if inputs else []

    def _encode(self, response: Response) -> ScorerInput:
        steps = split_steps(response.text, self.description.separator)
        return self._format.encode(response.messages, steps, ended=response.ended)

    def _cached(self, inputs: Sequence[ScorerInput], path: Path) -> list[list[float]]:
        with closing(CacheFile(path)) as file:
            known = {each: file.read(digest(each)) for each in dict.fromkeys(inputs)}
            missing = [each for each, found in known.items() if found is None]
            for each, found in zip(missing, self.log_odds(missing), strict=True):
                known[each] = found
                file.write(digest(each), found)
        return [known[each] for each in inputs]

    @cached_property
    def _format(self) -> ScorerFormat:
        chat = ChatFormat.load(self._checkpoint, self.description.system)
        return ScorerFormat(chat, self.description)

    @cached_property
    def _model(self) -> "ScorerModel":
        from nightschool.models.scorer import ScorerModel  # This imports torch.

        return ScorerModel(self._checkpoint, self._format, self._runtime)
