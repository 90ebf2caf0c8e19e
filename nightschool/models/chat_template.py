"""How a conversation becomes tokens, for training and sampling alike."""

import json
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any, NamedTuple, Self

from jinja2 import TemplateError
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint
from nightschool.types.reasoning import THINK_CLOSE, THINK_OPEN, broken_up
from nightschool.types.sampling import Engine

Tokens = tuple[int, ...]
Message = dict[str, Any]

PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ m.content }}\n\n"
    "{% elif m.role == 'user' %}Question: {{ m.content }}\nAnswer:\n"
    "{% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
"""For a base model that comes without a chat template."""

_PROBE = "a probing reply"
_TODAY = date(2025, 1, 1)
"""For templates that print the date, which would otherwise make every prompt new each day."""


class Target(NamedTuple):
    """What follows a prompt."""

    tokens: Tokens
    given: Tokens = ()
    """The places of the tokens that a tool's result brought, which take no loss."""

    @property
    def own(self) -> list[bool]:
        given = set(self.given)
        return [place not in given for place in range(len(self.tokens))]


class ChatFormat:
    """Without tools. `tools.chat` has the one with them."""

    schemas: list[Any] | None = None
    """Of the tools, for a template that describes them itself."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, system: str, stop_tokens: Iterable[int] = ()
    ) -> None:
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
        self.tokenizer = tokenizer
        self.system = system
        self._control = {
            token.content: number
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special and token.content not in (THINK_OPEN, THINK_CLOSE)
        }
        self._end_of_turn = self._find_end_of_turn()
        self._opens_reasoning = self._render(["?"]).rstrip().endswith(THINK_OPEN)
        self.stop_tokens: Tokens = tuple(sorted({self._end_of_turn, *stop_tokens}))
        self.pad_token: int = (
            self._end_of_turn if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        )

    @classmethod
    def load(cls, checkpoint: Checkpoint, system: str) -> Self:
        try:
            tokenizer = AutoTokenizer.from_pretrained(
                checkpoint.location, revision=checkpoint.revision, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{checkpoint.location} has no usable tokenizer: {error}") from error
        generation = checkpoint.file("generation_config.json")
        declared = json.loads(generation.read_bytes()).get("eos_token_id") if generation else None
        stops = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        return cls(tokenizer, system, [token for token in stops if token is not None])

    def prompt(self, question: str, examples: Sequence[tuple[str, str]] = ()) -> Tokens:
        """What the model reads before it answers. `examples` are questions with responses."""
        turns = [text for example in examples for text in example]
        return self._encode(self._render([*turns, question]))

    def target(self, response: str) -> Target:
        """What a model should write after the prompt in order to give `response`, and stop."""
        text = self._as_text(self._after_opening(response))
        return Target((*self._encode(text), self._end_of_turn))

    def completion(self, response: str) -> Tokens:
        return self.target(response).tokens

    def response(self, completion: Sequence[int]) -> str:
        """The text of sampled tokens, with the `<think>` that the prompt may have opened."""
        text = self._text(completion)
        return f"{THINK_OPEN}\n{text}" if self._opens_reasoning else text

    def with_tools(self, engine: Engine) -> Engine:
        """An engine whose samples are whole responses."""
        return engine

    def room(self, max_tokens: int) -> int:
        """How many tokens an engine must have room for after the prompt."""
        return max_tokens

    def before_any_call(self, response: str) -> str:
        return response

    def _after_opening(self, response: str, cut: int | None = None) -> str:
        """Where the prompt has opened the reasoning, it is closed at `cut` or before the answer."""
        if not self._opens_reasoning:
            return response
        if THINK_CLOSE not in response:
            cut = _start_of_answer(response) if cut is None else cut
            response = f"{response[:cut]}{THINK_CLOSE}\n\n{response[cut:].lstrip()}"
        return response.removeprefix(THINK_OPEN).lstrip()

    def _text(self, tokens: Sequence[int]) -> str:
        control = set(self._control.values()).union(self.stop_tokens)
        return str(self.tokenizer.decode([token for token in tokens if token not in control]))

    def _render(self, turns: Sequence[str]) -> str:
        """`turns` alternate, from the user's. After the user's comes the opening of a reply."""
        system = self._as_text(self.system)
        messages = [
            {"role": "assistant" if number % 2 else "user", "content": self._as_text(text)}
            for number, text in enumerate(turns)
        ]
        if not system:
            return self._apply_template(messages)
        try:
            return self._apply_template([{"role": "system", "content": system}, *messages])
        except TemplateError:  # Some templates have no system role.
            messages[0]["content"] = f"{system}\n\n{messages[0]['content']}"
            return self._apply_template(messages)

    def _apply_template(self, messages: list[Message]) -> str:
        return str(
            self.tokenizer.apply_chat_template(
                messages,
                tools=self.schemas,
                tokenize=False,
                add_generation_prompt=messages[-1]["role"] != "assistant",
                strftime_now=_TODAY.strftime,
            )
        )

    def _encode(self, text: str) -> Tokens:
        # The template has already put in any BOS token.
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def _as_text(self, text: str) -> str:
        """Break up any control token that `text` spells, so that it cannot end a turn."""
        return broken_up(text, self._control)

    def _find_end_of_turn(self) -> int:
        after_reply = self._encode(self._render(["?", _PROBE]).rpartition(_PROBE)[2])
        closers = [token for token in after_reply if token in self._control.values()]
        end: int | None = closers[0] if closers else self.tokenizer.eos_token_id
        if end is None:
            raise InputError(
                f"{self.tokenizer.name_or_path} has no token that ends a reply. "
                "Give its tokenizer an eos_token."
            )
        return end


def _start_of_answer(response: str) -> int:
    """An answer within the reasoning does not count. It is the last box's paragraph, or block.

    Prose has neither, and is all answer.
    """
    if response.count("```") >= 2 and response.rfind("```") > response.rfind("\\boxed"):
        return len(response.rsplit("```", 2)[0])
    before = response.rpartition("\\boxed")[0]
    return before.rfind("\n\n" if "\n\n" in before else "\n") + 1
