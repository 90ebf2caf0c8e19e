import ast
import re

import pytest

from nightschool.compression.gguf.modelfile import modelfile
from nightschool.models.chat_template import ChatFormat
from nightschool.types.message import Message, as_turns


@pytest.mark.parametrize(
    "system", ["", "Box it: \\boxed{}", '"""\nFROM other\r{{ .Prompt }} "é" \N{NO-BREAK SPACE}🙂']
)
def test_the_system_prompt_stays_text_in_the_prompt_that_ollama_makes(system, chat):
    chat = ChatFormat(chat.tokenizer, system)
    source, template, *parameters = modelfile(chat).splitlines()
    assert source == "FROM ./model.gguf"
    assert all(line.startswith("PARAMETER ") for line in parameters)
    assert template.count('"""') == 2
    assert template.isascii()

    # These escapes mean the same in Python as in Go.
    literals = map(ast.literal_eval, re.findall(r'{{ ("[^"]*") }}', template))
    before_system, after_system, opening, after_question, after_reply = literals
    assert (before_system, after_system) == ("<|system|>", "<|end|><|user|>")
    conversation = f"{opening}a{after_question}b{after_reply}c{after_question}"
    assert tuple(chat.tokenizer.encode(conversation)) == chat.prompt(
        [*as_turns([("a", "b")]), Message("user", "c")]
    )
