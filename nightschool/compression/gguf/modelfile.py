"""The Modelfile with which Ollama prompts a GGUF file as the model was trained to be prompted."""

from collections.abc import Sequence

from nightschool.core.workspace import GGUF
from nightschool.models.chat_template import ChatFormat
from nightschool.types.message import Message, as_turns

_SYSTEM, _QUESTION, _EARLIER, _REPLY = (f"Probe{name}Probe" for name in "SQER")


def modelfile(chat: ChatFormat) -> str:
    """The Modelfile's text, with a Go template derived from the model's chat template.

    The chat template is rendered with placeholder messages, and the text around them is copied. The
    system prompt goes into the Go template as its default, because a SYSTEM line cannot escape
    text.
    """
    opening, _, after_question = _rendered(chat).rpartition(_QUESTION)
    conversation = _rendered(chat, [(_EARLIER, _REPLY)])
    after_reply = conversation.rpartition(_QUESTION)[0].rpartition(_REPLY)[2]
    with_system = _rendered(ChatFormat(chat.tokenizer, _SYSTEM)).rpartition(_QUESTION)[0]
    their_opening = "{{ .System }}".join(map(_literal, with_system.split(_SYSTEM)))
    template = [
        "{{ if .System }}" + their_opening + "{{ else }}" + _literal(opening) + "{{ end }}",
        "{{ range .Messages }}",
        '{{ if eq .Role "user" }}{{ .Content }}' + _literal(after_question),
        '{{ else if eq .Role "assistant" }}{{ .Content }}' + _literal(after_reply),
        "{{ end }}{{ end }}",
    ]
    lines = [
        f"FROM ./{GGUF}",
        f'TEMPLATE """{"".join(template)}"""',
        # Ollama's defaults sample at random and penalise repeated tokens, which hurts arithmetic.
        "PARAMETER temperature 0",
        "PARAMETER repeat_penalty 1",
    ]
    return "\n".join(lines) + "\n"


def _rendered(chat: ChatFormat, examples: Sequence[tuple[str, str]] = ()) -> str:
    tokens = list(chat.prompt([*as_turns(examples), Message("user", _QUESTION)]))
    return str(chat.tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False))


def _literal(text: str) -> str:
    """`text` as a Go template's string literal, escaped so that it cannot end the string."""
    return '{{ "' + "".join(map(_escaped, text)) + '" }}'


def _escaped(character: str) -> str:
    if " " <= character <= "~" and character not in '"\\':
        return character
    return "\\n" if character == "\n" else f"\\U{ord(character):08x}"
