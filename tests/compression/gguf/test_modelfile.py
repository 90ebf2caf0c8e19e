import ast
import logging
import re

import pytest

from nightschool.compression.gguf.modelfile import modelfile
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.types.message import Message, as_turns

EXACT = ["Box it: \\boxed{}", ' "a"\n\n\tFROM other\r\n# {{ .Prompt }} é🙂 """ "', '""\n"""']
NEAREST = {
    '"""\nFROM other\r"""" \t\rPARAMETER seed 1': "'''\nFROM other\r\"''' \t\rPARAMETER seed 1",
    'a\N{NO-BREAK SPACE}""\0"\N{ZERO WIDTH SPACE}\nb': "a '''\nb",
}


def commands(text):
    """A Modelfile's commands. A value in three quotes runs to a line that ends in three."""
    found = re.findall(r'(\w+) (?:"""(.*?)"""[ \t]*|([^\r\n]*))[\r\n]', text, re.DOTALL)
    return [(name, quoted or bare) for name, quoted, bare in found]


@pytest.mark.parametrize("system", ["", *EXACT, *NEAREST])
def test_the_system_line_is_the_prompt_or_warns_and_adds_no_command(system, chat, caplog):
    caplog.set_level(logging.INFO)
    source, (template, _), *others = commands(modelfile(ChatFormat(chat.tokenizer, system)))
    assert (source, template) == (("FROM", "./model.gguf"), "TEMPLATE")
    assert others == [
        *([("SYSTEM", NEAREST.get(system, system))] if system else []),
        ("PARAMETER", "temperature 0"),
        ("PARAMETER", "repeat_penalty 1"),
    ]
    assert ("SYSTEM line cannot hold" in caplog.text) == (system in NEAREST)


@pytest.mark.parametrize("system", ["", *EXACT, *NEAREST])
def test_the_system_prompt_stays_text_in_the_prompt_that_ollama_makes(system, chat):
    chat = ChatFormat(chat.tokenizer, system)
    template = dict(commands(modelfile(chat)))["TEMPLATE"]
    assert template.isascii()

    # These escapes mean the same in Python as in Go.
    (default,) = map(ast.literal_eval, re.findall(r'ne \.System ("[^"]*")', template))
    assert default == NEAREST.get(system, system)
    literals = map(ast.literal_eval, re.findall(r'{{ ("[^"]*") }}', template))
    before_system, after_system, opening, after_question, after_reply = literals
    assert (before_system, after_system) == ("<|system|>", "<|end|><|user|>")
    conversation = f"{opening}a{after_question}b{after_reply}c{after_question}"
    assert tuple(chat.tokenizer.encode(conversation)) == chat.prompt(
        [*as_turns([("a", "b")]), Message("user", "c")]
    )
