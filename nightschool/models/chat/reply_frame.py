"""What a chat template writes around a reply, which a model must learn to write as well."""

from dataclasses import dataclass
from typing import Self

from nightschool.models.chat.function_calls import with_one_system
from nightschool.models.chat.rendering import render
from nightschool.models.chat.template import QUESTION, REPLY, Template
from nightschool.types.message import Message, as_turns
from nightschool.types.reasoning import THINK_CLOSE, THINK_OPEN, with_think_tags


@dataclass(frozen=True)
class ReplyFrame:
    prompt_end: str
    """The text from the end of the question to the end of the prompt."""
    header: str
    """The text between the prompt and a reply, such as a channel's name or empty reasoning."""
    trailer: str
    """The text between a reply and its stop token."""

    @classmethod
    def of(cls, template: Template, system: str) -> Self:
        prompt_end, exchange = (
            render(template, with_one_system(system, turns)).text.rpartition(QUESTION)[2]
            for turns in ([Message("user", QUESTION)], as_turns([(QUESTION, REPLY)]))
        )
        before, _, after = exchange.partition(REPLY)
        header = before.removeprefix(prompt_end) if before.startswith(prompt_end) else ""
        trailer, ends, _ = after.partition(str(template.tokenizer.decode([template.end_of_turn])))
        return cls(prompt_end, header, trailer if ends else "")

    @property
    def opens_reasoning(self) -> bool:
        return with_think_tags(self.prompt_end).rstrip().endswith(THINK_OPEN)

    def header_for(self, text: str) -> str:
        """What goes before a reply. Reasoning of its own replaces any that the header holds."""
        if self.opens_reasoning:
            return ""  # `after_opening` has added the header.
        reasons = text.lstrip().startswith(THINK_OPEN)
        return with_think_tags(self.header).partition(THINK_OPEN)[0] if reasons else self.header

    def as_reply(self, text: str) -> str:
        """Mark a text as all reply, so that `after_opening` takes no part of it for reasoning."""
        is_unmarked = self.opens_reasoning and THINK_CLOSE not in with_think_tags(text)
        return f"{THINK_CLOSE}\n\n{text}" if is_unmarked and _start_of_answer(text) else text

    def after_opening(self, response: str, cut: int | None = None) -> str:
        """Adapt `response` to follow the prompt, for templates whose prompt ends in `<think>`.

        The response's own `<think>` is removed. If it has no `</think>`, one is inserted at the
        offset `cut`, or by default before the answer.
        """
        if not self.opens_reasoning:
            return response
        if THINK_CLOSE not in response:
            cut = _start_of_answer(response) if cut is None else cut
            response = f"{response[:cut]}{THINK_CLOSE}\n\n{response[cut:].lstrip()}"
        response = response.removeprefix(THINK_OPEN).lstrip()
        if response.startswith(THINK_CLOSE) and THINK_CLOSE in self.header:
            return self.header + response.removeprefix(THINK_CLOSE).lstrip()
        return response


def _start_of_answer(response: str) -> int:
    """Where the last code block, or the paragraph of the last box, starts. In prose that is 0."""
    if response.count("```") >= 2 and response.rfind("```") > response.rfind("\\boxed"):
        return len(response.rsplit("```", 2)[0])
    before = response.rpartition("\\boxed")[0]
    return before.rfind("\n\n" if "\n\n" in before else "\n") + 1
