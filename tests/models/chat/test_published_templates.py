"""Every chat template that TRL ships, held to its own rendering."""

import json
import re
from importlib.metadata import distribution
from pathlib import Path

import pytest

from nightschool.examples.tiny_model import byte_tokenizer
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.chat.template import TEMPLATE_DATE
from nightschool.types.message import Message, as_turns, written_call

TEMPLATES = sorted(Path(distribution("trl").locate_file("trl/chat_templates")).glob("*.jinja"))
SPECIAL = re.compile(
    r"<\|[\w.]+\|?>|<\w+\|>|<\uff5c[^>]+>|\[/?[A-Z_]{4,}\]|<(?:start|end)_of_\w+>|</?assistant>"
)
STOPS = [
    *("<|im_end|>", "<|call|>", "<|eom_id|>", "<|eom|>"),
    *("<|observation|>", "<|user|>", "<|tool_response>"),
    *("<|content_model_end_sampling|>", "<|END_OF_TURN_TOKEN|>"),
]
"""Tokens that generation configs declare as stops, beside the one that ends a last reply."""

SYSTEM, REPLY = "Be brief.", "It is 4."
TALK = [*as_turns([("First?", "One."), ("Second?", "Two.")]), Message("user", "Third?")]
CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}}
WEATHER = {"name": "weather", "description": "Tells the weather.", "parameters": CITY}
CALLS = [
    Message("system", "Use tools.", tools=(json.dumps({"type": "function", "function": WEATHER}),)),
    Message("user", "Is it warm?"),
    Message("assistant", written_call("weather", {"city": "Oslo"})),
    Message("tool", "Sleet"),
]
QUICK = ("smollm2", "qwen3", "qwen3_5_think", "gptoss", "gemma", "llama3_1", "mistral", "idefics3")
EVERY = [
    pytest.param(path, id=path.stem, marks=() if path.stem in QUICK else pytest.mark.slow)
    for path in TEMPLATES
]


@pytest.fixture(params=EVERY)
def chat(request):
    tokenizer, template = byte_tokenizer(), request.param.read_text()
    tokenizer.add_tokens(sorted({*SPECIAL.findall(template), "<s>", "</s>"}), special_tokens=True)
    tokenizer.bos_token, tokenizer.eos_token, tokenizer.chat_template = "<s>", "</s>", template
    # In GLM's format alone, the next role's token ends a turn.
    stops = [s for s in STOPS if s in template and (s != "<|user|>" or "[gMASK]" in template)]
    return ChatFormat(tokenizer, SYSTEM, tokenizer.convert_tokens_to_ids([*stops, "</s>"]))


def own_rendering(chat, turns):
    """What transformers renders, in the first form that the template shows whole."""
    (_, question), *later = turns
    for form in ([("system", SYSTEM), *turns], [("user", f"{SYSTEM}\n\n{question}"), *later]):
        for shape in (str, lambda text: [{"type": "text", "text": text}]):
            try:
                text = chat.tokenizer.apply_chat_template(
                    [{"role": role, "content": shape(said)} for role, said in form],
                    tokenize=False,
                    add_generation_prompt=turns[-1][0] == "user",
                    strftime_now=TEMPLATE_DATE.strftime,
                )
            except Exception:
                continue
            if all(said in text for _, said in form):
                return text
    raise AssertionError("The template renders no form.")


def runs(chat, target):
    """The text of each run of tokens that take a loss."""
    tokens = [[]]
    for token, counts in zip(*target, strict=True):
        tokens[-1].append(token) if counts else tokens.append([])
    return [chat.tokenizer.decode(run) for run in tokens if run]


def test_trl_still_ships_its_templates():
    assert len(TEMPLATES) >= 163


def test_a_template(chat):
    """One test for each, since compiling the template takes most of the time."""
    check_exchanges(chat)
    check_earlier_turns(chat)
    check_calls(chat)


def check_exchanges(chat):
    decode = chat.tokenizer.decode
    for talk in (TALK[-1:], TALK):
        turns = [(message.role, message.content) for message in talk]
        prompt, target = decode(chat.prompt(talk)), chat.target(REPLY, talk).tokens
        assert prompt == own_rendering(chat, turns)
        assert chat.response(target).rpartition("</think>")[2].strip() == REPLY
        whole = own_rendering(chat, [*turns, ("assistant", REPLY)])
        if whole.startswith(prompt):
            ours = prompt + decode(target)
            assert whole.startswith(ours) or whole + "</s>" == ours  # GLM writes no last stop.
        else:
            # The prompt holds a mark of reasoning, or a system text, that the exchange drops.
            assert re.search(r"think>|<channel\|>", prompt[-20:]) or "[INST]" in prompt
            assert decode(target[:-1]).endswith(REPLY)


def check_earlier_turns(chat):
    masked = chat.masked_prompt(TALK)
    assert masked.tokens == chat.prompt(TALK)
    for run, said in zip(runs(chat, masked), ("One.", "Two."), strict=True):
        assert said in run
        assert not re.search(r"\?|brief|[Aa]ssistant(?!>)|model\b|USER|(?<![|=])[Uu]ser", run)


def check_calls(chat):
    decode = chat.tokenizer.decode
    shown = decode(chat.prompt(CALLS))
    for text in (SYSTEM, "Use tools.", "Tells the weather.", "Is it warm?", "Oslo", "Sleet"):
        assert text in shown
    [call] = runs(chat, chat.masked_prompt(CALLS))
    assert "Oslo" in call
    assert "Sleet" not in call
    target = chat.target(CALLS[2].content, CALLS[:2]).tokens
    assert [token in chat.stop_tokens for token in target] == [False] * (len(target) - 1) + [True]
    assert "Oslo" in decode(target)
