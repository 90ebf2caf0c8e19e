"""A served model uses tools through tags, which need nothing of its server."""

from collections.abc import Sequence
from dataclasses import replace

from nightschool.rollouts.tools.calls import CallFormat
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.rollouts.tools.transcript import turns_of
from nightschool.types.reasoning import RESULT_CLOSE, RESULT_OPEN
from nightschool.types.sampling import ChatRequest, Sample


class ServedDialect:
    def __init__(self, toolbox: Toolbox) -> None:
        self.toolbox = toolbox
        self.calls: CallFormat = toolbox.tags
        self.result_marks: Sequence[str] = RESULT_OPEN, RESULT_CLOSE

    def messages(self, response: str) -> list[tuple[str, str]]:
        return [each for turn in turns_of(response) for each in self._exchange(*turn)]

    def answered(
        self, request: ChatRequest, turn: Sample, outputs: list[str]
    ) -> tuple[ChatRequest, tuple[int, ...]]:
        return replace(request, prompt=(*request.prompt, *self._exchange(turn.text, outputs))), ()

    def cut(self, turn: Sample, length: int) -> Sample:
        return replace(turn, finish="length")

    def _exchange(self, said: str, outputs: list[str]) -> list[tuple[str, str]]:
        told = [("user", self.toolbox.tags.results(outputs))] if outputs else []
        return [("assistant", said), *told]
