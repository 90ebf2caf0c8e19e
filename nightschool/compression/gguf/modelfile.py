"""The Modelfile with which Ollama prompts a GGUF file as the model was trained to be prompted."""

import re
from collections.abc import Sequence

from nightschool.compression.gguf.sentence_piece import Spacing, prompt_text, spacing
from nightschool.core.console import say
from nightschool.core.workspace import GGUF
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.types.message import Message, as_turns

_SYSTEM, _QUESTION, _EARLIER, _REPLY = (f"Probe{name}Probe" for name in "SQER")


def modelfile(chat: ChatFormat, context: int | None = None) -> str:
    """The Modelfile's text, with a Go template derived from the model's chat template.

    The chat template is rendered with placeholder messages, and the text around them is copied.
    `context` fixes Ollama's context, by which llama.cpp picks LongRoPE's frequencies.

    Ollama 0.30 and later may use the GGUF file's own template instead, which gets the system prompt
    only from the SYSTEM line. That line cannot hold every text, so the Go template has the exact
    prompt, and uses it unless a request brings another.
    """
    system = _as_system_line(chat.system)
    if system != chat.system:
        say(
            "warning: a Modelfile's SYSTEM line cannot hold prompt.system, which has an invisible "
            "character or a line that ends in three quotes. It gets the nearest text, which Ollama "
            "0.30 and later may use. To be exact there, send the system message with each request."
        )
    spaces = spacing(chat)
    opening, _, after_question = _rendered(chat, spaces).rpartition(_QUESTION)
    conversation = _rendered(chat, spaces, [(_EARLIER, _REPLY)])
    after_reply = conversation.rpartition(_QUESTION)[0].rpartition(_REPLY)[2]
    with_system = _rendered(ChatFormat(chat.tokenizer, _SYSTEM), spaces).rpartition(_QUESTION)[0]
    their_opening = "{{ .System }}".join(map(_literal, with_system.split(_SYSTEM)))
    template = [
        "{{ if and .System (ne .System " + _quoted(system) + ") }}" + their_opening,
        "{{ else }}" + _literal(opening) + "{{ end }}",
        "{{ range .Messages }}",
        '{{ if eq .Role "user" }}{{ .Content }}' + _literal(after_question),
        '{{ else if eq .Role "assistant" }}{{ .Content }}' + _literal(after_reply),
        "{{ end }}{{ end }}",
    ]
    lines = [
        f"FROM ./{GGUF}",
        f'TEMPLATE """{"".join(template)}"""',
        *([f'SYSTEM """{system}"""'] if system else []),
        # Ollama's defaults sample at random and penalise repeated tokens, which hurts arithmetic.
        "PARAMETER temperature 0",
        "PARAMETER repeat_penalty 1",
        *([f"PARAMETER num_ctx {context}"] if context else []),
    ]
    return "\n".join(lines) + "\n"


def _rendered(
    chat: ChatFormat, spaces: Spacing | None, examples: Sequence[tuple[str, str]] = ()
) -> str:
    messages = [*as_turns(examples), Message("user", _QUESTION)]
    if spaces:
        return spaces.opening + prompt_text(chat, messages)
    tokens = list(chat.prompt(messages))
    return str(chat.tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False))


def _as_system_line(text: str) -> str:
    """The nearest text that a SYSTEM line can hold, since it has no escapes.

    Ollama drops unprintable characters, and takes three quotes at a line's end for the value's end.
    """
    spaced = re.sub(r"[^\S\t\n\r]", " ", text)
    kept = "".join(each for each in spaced if each.isprintable() or each in "\t\n\r")
    return re.sub(r'"""(?=[ \t]*[\n\r])', "'''", kept)


def _literal(text: str) -> str:
    return "{{ " + _quoted(text) + " }}"


def _quoted(text: str) -> str:
    """`text` as a Go template's string literal, escaped so that it cannot end the string."""
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(character: str) -> str:
    if " " <= character <= "~" and character not in '"\\':
        return character
    return "\\n" if character == "\n" else f"\\U{ord(character):08x}"
