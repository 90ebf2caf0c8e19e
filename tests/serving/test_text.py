from importlib.metadata import distribution

import pytest

from nightschool.examples.tiny_model import byte_tokenizer
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.serving.text import before_possible_stop, settled, unsettled_tokens

SPECIAL_TOKENS = {
    "gptoss": "<|start|> <|channel|> <|message|> <|constrain|> <|return|>",
    "gemma4_v5": "<|turn> <turn|> <|channel> <channel|>",
    "qwen3": "<|im_start|> <|im_end|>",
}


@pytest.mark.parametrize("family", SPECIAL_TOKENS)
@pytest.mark.parametrize("opening", ["", "<think>\nÜber 🙂.\n</think>\n\n"])
def test_no_later_token_changes_what_has_been_streamed(family, opening):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(SPECIAL_TOKENS[family].split(), special_tokens=True)
    template = distribution("trl").locate_file(f"trl/chat_templates/{family}.jinja")
    tokenizer.chat_template = template.read_text()
    chat = ChatFormat(tokenizer, "")
    tokens = chat.completion(f"{opening}It is 日本語, and a long way to the end of the reply.")
    whole, unsettled = chat.response(tokens), unsettled_tokens(chat)

    starts = [settled(chat, tokens[:length], unsettled) for length in range(len(tokens))]
    assert all(map(whole.startswith, starts))
    assert "日本語" in starts[-1]


def test_only_what_cannot_become_a_stop_is_shown():
    assert before_possible_stop("a END", ["END!"]) == "a "
    assert before_possible_stop("a ENDL", ["END!"]) == "a ENDL"
    assert before_possible_stop("abc", ["abcd", "c"]) == ""
    assert before_possible_stop("a.bE", ["END", "."]) == "a"
    assert before_possible_stop("abc", []) == "abc"
