"""How a conversation becomes tokens, for training and sampling alike."""

import json
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from jinja2 import TemplateError

from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint
from nightschool.types.message import Message, as_messages, split_system
from nightschool.types.reasoning import (
    FAMILIES,
    THINK_CLOSE,
    THINK_OPEN,
    broken_up,
    with_think_tags,
)
from nightschool.types.sampling import Tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

TemplateMessage = dict[str, Any]
"""A message as a chat template takes it."""

PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ m.content }}\n\n"
    "{% elif m.role == 'user' %}Question: {{ m.content }}\nAnswer:\n"
    "{% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
"""The template of a base model that comes without one."""

_PROBE = "a probing reply"
TEMPLATE_DATE = date(2025, 1, 1)
"""The date that templates are given. The real one would change every prompt each day."""


class Target(NamedTuple):
    """The tokens that a model is trained to continue a prompt with."""

    tokens: Tokens
    loss_mask: tuple[bool, ...]
    """For each token, whether it takes a loss. The tokens of a tool's result do not."""


class ChatFormat:
    """A model's tokenizer and chat template, with a system message. `ToolChat` adds tools."""

    schemas: list[Any] | None = None
    """JSON schemas of the tools, passed to chat templates that render them."""

    def __init__(
        self, tokenizer: "PreTrainedTokenizerBase", system: str, stop_tokens: Iterable[int] = ()
    ) -> None:
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
        self.tokenizer = tokenizer
        self.system = system
        self._control = {
            token.content: number
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special and token.content not in (THINK_OPEN, THINK_CLOSE)
        }
        added = {token.content for token in tokenizer.added_tokens_decoder.values()}
        self._marks = next((marks for marks in FAMILIES if marks.tokens[0] in added), None)
        self._end_of_turn = self._find_end_of_turn()
        prompt = with_think_tags(self._render([Message("user", "?")]))
        self._opens_reasoning = prompt.rstrip().endswith(THINK_OPEN)
        self.stop_tokens: Tokens = tuple(sorted({self._end_of_turn, *stop_tokens}))
        self.pad_token: int = (
            self._end_of_turn if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        )

    @classmethod
    def load(
        cls, checkpoint: Checkpoint, system: str, tokenizer: "PreTrainedTokenizerBase | None" = None
    ) -> Self:
        if tokenizer is None:
            tokenizer = load_tokenizer(checkpoint)
        generation = checkpoint.file("generation_config.json")
        declared = json.loads(generation.read_bytes()).get("eos_token_id") if generation else None
        stops = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        return cls(tokenizer, system, [token for token in stops if token is not None])

    def prompt(self, messages: str | Sequence[Message]) -> Tokens:
        """The tokens that the model reads before it replies. A string is one user turn."""
        return self._encode(self._render(as_messages(messages)))

    def observation(self, messages: Sequence[Message]) -> Tokens:
        """The tokens from the end of one reply to the start of the next, holding `messages`."""
        return self._between_replies([self._for_template(message) for message in messages])

    def target(self, response: str) -> Target:
        """What a model should write after the prompt in order to give `response`, and stop."""
        text = self._as_text(self._after_opening(with_think_tags(response)))
        tokens = *self._encode(self._in_own_marks(text)), self._end_of_turn
        return Target(tokens, (True,) * len(tokens))

    def completion(self, response: str) -> Tokens:
        return self.target(response).tokens

    def response(self, completion: Sequence[int]) -> str:
        """The text of sampled tokens, with reasoning in `<think>`, which the prompt may open."""
        text = self._text(completion)
        return f"{THINK_OPEN}\n{text}" if self._opens_reasoning else text

    def context_needed(self, max_tokens: int) -> int:
        """How many tokens of context an episode may need after its prompt."""
        return max_tokens

    def before_any_call(self, response: str) -> str:
        """The part of a response that comes before its first tool call."""
        return response

    def _after_opening(self, response: str, cut: int | None = None) -> str:
        """Adapt `response` to follow the prompt, for templates whose prompt ends in `<think>`.

        The response's own `<think>` is removed. If it has no `</think>`, one is inserted at the
        offset `cut`, or by default before the answer.
        """
        if not self._opens_reasoning:
            return response
        if THINK_CLOSE not in response:
            cut = _start_of_answer(response) if cut is None else cut
            response = f"{response[:cut]}{THINK_CLOSE}\n\n{response[cut:].lstrip()}"
        return response.removeprefix(THINK_OPEN).lstrip()

    def _in_own_marks(self, text: str) -> str:
        """Replace `<think>` tags by the marks of the model's family, if its template has them."""
        marks = self._marks
        if marks is None or marks.tokens[0] not in str(self.tokenizer.chat_template):
            return text
        return text.replace(THINK_OPEN, marks.opening).replace(THINK_CLOSE, marks.closing)

    def _text(self, tokens: Sequence[int]) -> str:
        """Decode without control tokens. Those that mark reasoning become `<think>` tags."""
        marks = self._marks.tokens if self._marks else ()
        dropped = {number for name, number in self._control.items() if name not in marks}
        dropped.update(self.stop_tokens)
        runs = [[*run] for drop, run in groupby(tokens, dropped.__contains__) if not drop]
        text = self._joined(runs)
        if not marks:
            return text
        text = with_think_tags(text)
        for stray in marks:
            text = text.replace(stray, "\n")
        return text

    def _joined(self, runs: list[list[int]]) -> str:
        """Decode runs of tokens as one text, with a line break where two numbers would fuse."""

        def decode(tokens: list[int]) -> str:
            return str(self.tokenizer.decode(tokens))

        parts: list[list[int]] = [[]]
        for run in runs:
            before = parts[-1][-1:]
            if before and decode(before)[-1:].isdigit() and decode(run[:1])[:1].isdigit():
                parts.append([])
            parts[-1] += run
        return "\n".join(map(decode, parts))

    def _render(self, conversation: Sequence[Message]) -> str:
        """Render the conversation as text, with a generation prompt unless it ends in a reply."""
        system, turns = split_system(self.system, conversation)
        system, messages = self._as_text(system), [self._for_template(turn) for turn in turns]
        if not system:
            return self._apply_template(messages)
        try:
            return self._apply_template([{"role": "system", "content": system}, *messages])
        except TemplateError:  # Some templates have no system role.
            messages[0]["content"] = f"{system}\n\n{messages[0]['content']}"
            return self._apply_template(messages)

    def _for_template(self, message: Message) -> TemplateMessage:
        return {"role": message.role, "content": self._as_text(message.content)}

    def _between_replies(self, messages: Sequence[TemplateMessage]) -> Tokens:
        """The template's tokens for `messages`, from one reply's stop token to the next reply."""
        opening = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _PROBE}]
        rendered = self._apply_template([*opening, *messages])
        return self._around_stop(rendered.partition(_PROBE)[2])[1]

    def _around_stop(self, text: str) -> tuple[Tokens, Tokens]:
        """The tokens before and after the first stop token. Without one, all come after."""
        tokens = self._encode(text)
        stop = next((n for n, token in enumerate(tokens) if token in self.stop_tokens), None)
        return ((), tokens) if stop is None else (tokens[:stop], tokens[stop + 1 :])

    def _apply_template(self, messages: list[TemplateMessage]) -> str:
        return str(
            self.tokenizer.apply_chat_template(
                messages,
                tools=self.schemas,
                tokenize=False,
                add_generation_prompt=messages[-1]["role"] != "assistant",
                strftime_now=TEMPLATE_DATE.strftime,
            )
        )

    def _encode(self, text: str) -> Tokens:
        # The template has already put in any BOS token.
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def _as_text(self, text: str) -> str:
        """Break up any control token that `text` spells, so that it cannot end a turn."""
        return broken_up(text, self._control)

    def _find_end_of_turn(self) -> int:
        rendered = self._render([Message("user", "?"), Message("assistant", _PROBE)])
        after_reply = self._encode(rendered.rpartition(_PROBE)[2])
        closers = [token for token in after_reply if token in self._control.values()]
        end: int | None = closers[0] if closers else self.tokenizer.eos_token_id
        if end is None:
            raise InputError(
                f"{self.tokenizer.name_or_path} has no token that ends a reply. "
                "Give its tokenizer an eos_token."
            )
        return end


def load_tokenizer(checkpoint: Checkpoint) -> "PreTrainedTokenizerBase":
    from transformers import AutoTokenizer  # Imported late, because it imports torch.

    try:
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            checkpoint.location, revision=checkpoint.revision, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{checkpoint.location} has no usable tokenizer: {error}") from error
    tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
    return tokenizer


def _start_of_answer(response: str) -> int:
    """Where the last code block, or the paragraph of the last box, starts. In prose that is 0."""
    if response.count("```") >= 2 and response.rfind("```") > response.rfind("\\boxed"):
        return len(response.rsplit("```", 2)[0])
    before = response.rpartition("\\boxed")[0]
    return before.rfind("\n\n" if "\n\n" in before else "\n") + 1
