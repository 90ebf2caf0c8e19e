"""How a conversation becomes tokens, for training and sampling alike."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, groupby
from os.path import commonprefix
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from nightschool.core.errors import InputError
from nightschool.models.chat.function_calls import split_calls, uses_tools, with_one_system
from nightschool.models.chat.rendering import Rendering, render
from nightschool.models.chat.reply_frame import ReplyFrame
from nightschool.models.chat.template import (
    ANSWERED,
    ASKED,
    REPLY,
    Template,
    TemplateMessage,
)
from nightschool.models.chat.template_options import names_read, with_options
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.tokenizer import load_tokenizer
from nightschool.models.vision.tokens import ImageTokens
from nightschool.types.message import Message, as_messages, images_of
from nightschool.types.reasoning import FAMILIES, THINK_CLOSE, THINK_OPEN, with_think_tags
from nightschool.types.sampling import Tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

NO_LOSS = -100
"""The label of a token that takes no loss."""


class Target(NamedTuple):
    """Tokens that a model is trained on."""

    tokens: Tokens
    loss_mask: tuple[bool, ...]
    """For each token, whether it takes a loss. Only those that the assistant writes do."""


class ChatFormat:
    """A model's tokenizer and chat template, with a system message. `ToolChat` adds tools."""

    schemas: list[Any] | None = None
    """JSON schemas of the tools, passed to chat templates that render them."""

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        system: str,
        stop_tokens: Iterable[int] = (),
        vision: Checkpoint | None = None,
    ) -> None:
        """`vision` is the model, if it reads images."""
        self.tokenizer, self.system = tokenizer, system
        self.template = Template(tokenizer, stop_tokens)
        self.vision = vision
        self.images = ImageTokens(vision, self.template.encode) if vision else None
        self.stop_tokens = self.template.stop_tokens
        pad = tokenizer.pad_token_id
        self.pad_token: int = self.template.end_of_turn if pad is None else pad
        self._frame = ReplyFrame.of(self.template, system)
        added = {token.content for token in tokenizer.added_tokens_decoder.values()}
        self._marks = next((marks for marks in FAMILIES if marks.tokens[0] in added), None)

    @classmethod
    def load(
        cls, checkpoint: Checkpoint, system: str, tokenizer: "PreTrainedTokenizerBase | None" = None
    ) -> Self:
        if tokenizer is None:
            tokenizer = load_tokenizer(checkpoint)
        generation = checkpoint.file("generation_config.json")
        declared = json.loads(generation.read_bytes()).get("eos_token_id") if generation else None
        stops = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        vision = checkpoint if checkpoint.takes_images() else None
        return cls(tokenizer, system, [token for token in stops if token is not None], vision)

    def with_options(self, options: Mapping[str, object]) -> "ChatFormat":
        """The format with those options that its template reads. The tokenizer is changed too."""
        unread = self.unread(options)
        read = {name: value for name, value in options.items() if name not in unread}
        if not read:
            return self
        self.tokenizer.chat_template = with_options(self.tokenizer.chat_template, read)
        return ChatFormat(self.tokenizer, self.system, self.stop_tokens, self.vision)

    def unread(self, options: Iterable[str]) -> list[str]:
        """The options that would have no effect on this template."""
        return [name for name in options if name not in names_read(self.tokenizer.chat_template)]

    def prompt(self, messages: str | Sequence[Message]) -> Tokens:
        """The tokens that the model reads before it replies. A string is one user turn."""
        tokens = self.template.encode(self._render(messages := as_messages(messages)).text)
        spans = self._spans(tokens, messages)
        return tuple(chain.from_iterable(spans)) if spans else tokens

    def masked_prompt(self, messages: Sequence[Message]) -> Target:
        """The tokens of `prompt`, of which those of earlier assistant turns take a loss."""
        rendering = self._render(messages)
        tokens = self.template.encode(rendering.text)
        loss_mask = [False] * len(tokens)
        for span in rendering.replies():
            starts = (self.template.encode(rendering.text[:offset]) for offset in span)
            start, end = (len(commonprefix([each, tokens])) for each in starts)  # noqa: RUF071
            loss_mask[start:end] = [True] * (end - start)
        if spans := self._spans(tokens, messages):
            tokens = tuple(chain.from_iterable(spans))
            loss_mask = [own for own, span in zip(loss_mask, spans, strict=True) for _ in span]
        return Target(tokens, tuple(loss_mask))

    def observation(self, messages: Sequence[Message]) -> Tokens:
        """The tokens from the end of one reply to the start of the next, holding `messages`."""
        return self._between_replies([{"role": m.role, "content": m.content} for m in messages])

    def target(self, response: str, after: Sequence[Message] = ()) -> Target:
        """What a model should write after the prompt in order to give `response`, and stop.

        `after` is the prompt's conversation, whose tools the response may call.
        """
        response = with_think_tags(response)
        if uses_tools(after) and (calls := self._render(after).written_calls(response)):
            tokens = self._calls(response, calls)
        else:
            tokens = self._reply(self.template.as_text(self._frame.after_opening(response)))
        return Target(tokens, (True,) * len(tokens))

    @cached_property
    def after_last_reply(self) -> Tokens:
        """What the template writes after the stop token of a conversation's last reply."""
        return self._around_stop(self.template.apply([ASKED, ANSWERED]).rpartition(REPLY)[2])[1]

    def as_reply(self, text: str) -> str:
        """`text` as a response whose prose is not taken for the steps of a worked solution."""
        return self._frame.as_reply(text)

    def completion(self, response: str) -> Tokens:
        return self.target(response).tokens

    def response(self, completion: Sequence[int]) -> str:
        """The text of sampled tokens, with reasoning in `<think>`, which the prompt may open."""
        text = self._text(completion).removesuffix(self._frame.trailer)
        if self._frame.opens_reasoning:
            return f"{THINK_OPEN}\n{text}"
        return text.removeprefix(self._decoded_header)

    def reads_back_calls(self, response: str, after: Sequence[Message]) -> bool:
        """Whether a model that gives `response` is decoded with the same calls, for a grader."""
        decoded = self.response(self.target(response, after).tokens)
        return split_calls(decoded)[1] == split_calls(response)[1]

    def context_needed(self, max_tokens: int) -> int:
        """How many tokens of context an episode may need after its prompt."""
        return max_tokens

    def before_any_call(self, response: str) -> str:
        """The part of a response that comes before its first tool call."""
        return response

    def _spans(self, tokens: Tokens, messages: Sequence[Message]) -> list[Tokens] | None:
        names = images_of(messages)
        return self.images.spans(tokens, names) if names and self.images else None

    def _render(self, conversation: Sequence[Message]) -> Rendering:
        if not self.images and images_of(conversation):
            raise InputError(
                f"{self.tokenizer.name_or_path} reads only text, and was given an image. Use a "
                "vision-language model that docs/images.md lists."
            )
        return render(self.template, with_one_system(self.system, conversation), self.schemas)

    def _reply(self, text: str) -> Tokens:
        """The tokens of a reply, with what the template writes around it and the stop token."""
        header = self._frame.header_for(text)
        text = header + self._in_own_marks(text) + self._frame.trailer
        tokens = self._after_prompt(text) if header else self.template.encode(text)
        return *tokens, self.template.end_of_turn

    def _calls(self, response: str, written: str) -> Tokens:
        """The tokens of `written`, the template's text for a response with calls."""
        reasoning, closed, _ = response.partition(THINK_CLOSE)
        thought = self.template.as_text(reasoning + closed) if closed else ""
        is_open = self._frame.opens_reasoning and THINK_CLOSE not in written
        if is_open or thought.removeprefix(THINK_OPEN).removesuffix(closed).strip() not in written:
            written = self._in_own_marks(self._frame.after_opening(thought)) + written
        if ended := self.template.through_stop(written):
            return self._after_prompt(ended)
        return *self._after_prompt(written), self.template.end_of_turn

    def _after_prompt(self, text: str) -> Tokens:
        """Encode `text` as it follows a prompt. Alone, SentencePiece would put a space first."""
        before = self.template.encode(self._frame.prompt_end)
        both = self.template.encode(self._frame.prompt_end + text)
        return both[len(before) :] if both[: len(before)] == before else self.template.encode(text)

    @cached_property
    def _decoded_header(self) -> str:
        return self._text(self._after_prompt(self._frame.header))

    def _in_own_marks(self, text: str) -> str:
        """Replace `<think>` tags by the marks of the model's family, if its template has them."""
        marks = self._marks
        if marks is None or marks.tokens[0] not in str(self.tokenizer.chat_template):
            return text
        return text.replace(THINK_OPEN, marks.opening).replace(THINK_CLOSE, marks.closing)

    def _text(self, tokens: Sequence[int]) -> str:
        """Decode without control tokens. Those that mark reasoning become `<think>` tags."""
        marks = self._marks.tokens if self._marks else ()
        dropped = {number for name, number in self.template.control.items() if name not in marks}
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

    def _between_replies(self, messages: list[TemplateMessage]) -> Tokens:
        """The template's tokens for `messages`, from one reply's stop token to the next reply."""
        conversation = [ASKED, ANSWERED, *self.template.as_text(messages)]
        rendered = self.template.apply(conversation, self.schemas)
        return self._around_stop(rendered.partition(REPLY)[2])[1]

    def _around_stop(self, text: str) -> tuple[Tokens, Tokens]:
        """The tokens before and after the first stop token. Without one, all come after."""
        tokens = self.template.encode(text)
        stop = next((n for n, token in enumerate(tokens) if token in self.stop_tokens), None)
        return ((), tokens) if stop is None else (tokens[:stop], tokens[stop + 1 :])
