"""Conversations and their tools, under templates with each kind of oddity."""

import json
from importlib.resources import files

import pytest

from nightschool.core.errors import InputError
from nightschool.examples.tiny_model import TEMPLATE, byte_tokenizer
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.rollouts.renderers import ServedRenderer
from nightschool.types.message import Message, as_turns, written_call

TURNS = "{% for m in messages %}TURN{% endfor %}{% if add_generation_prompt %}PROMPT{% endif %}"
HEADED = TURNS.replace("PROMPT", "<|go|>assistant").replace(
    "TURN", "<|go|>{{ m.role }}{{ ' aloud' if m.role == 'assistant' }}: {{ m.content }}<|end|>"
)
NO_SYSTEM = TEMPLATE.replace("in messages", "in messages if m.role != 'system'")
PARTS_ONLY = TEMPLATE.replace("m.content", "m.content | map(attribute='text') | join")
STRICT = (
    "{% for m in messages if (m.role == 'user') != (messages.index(m) is even) %}"
    "{{ raise_exception('Roles must alternate.') }}{% endfor %}" + TEMPLATE
)
TALK = [*as_turns([("A?", "<think>\nwhy\n</think>\n\na")]), Message("user", "B?")]
TOOL = {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {}}}
CALL = written_call("add", {"a": 1})
CALLS = [
    Message("system", "Use it.", tools=(json.dumps(TOOL),)),
    Message("user", "Q?"),
    Message("assistant", CALL),
    Message("tool", "2"),
]
SPECIAL = "<|go|> <|im_start|> <|im_end|> <|start_header_id|> <|end_header_id|> <|eot_id|>"


def chat_of(template, system="Be brief."):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(SPECIAL.split(), special_tokens=True)
    if template.isidentifier():
        published = (files("trl") / f"chat_templates/{template}.jinja").read_text()
        template = "{% set bos_token = '' %}" + published
    tokenizer.chat_template = template
    return ChatFormat(tokenizer, system)


def shown(chat, messages, response=None):
    """The text of a training example, with each run of tokens that take a loss in «»."""
    tokens, mask = chat.masked_prompt(messages)
    assert tokens == chat.prompt(messages)
    if response:
        more, counted = chat.target(response, messages)
        tokens, mask = tokens + more, mask + counted
    pieces = zip(chat.tokenizer.batch_decode([[token] for token in tokens]), mask, strict=True)
    return "".join(f"«{text}»" if counts else text for text, counts in pieces).replace("»«", "")


def test_a_replys_header_is_learnt_and_is_no_part_of_the_response():
    chat = chat_of(HEADED, "")
    assert shown(chat, [*as_turns([("A?", "a")]), Message("user", "B?")], "b") == (
        "<|go|>user: A?<|end|><|go|>assistant« aloud: a<|end|>»"
        "<|go|>user: B?<|end|><|go|>assistant« aloud: b<|end|>»"
    )
    assert chat.response(chat.completion("b")) == "b"


def test_a_template_that_ignores_the_system_role_gets_its_text_with_the_first_question():
    messages = [Message("system", "Rhyme."), Message("user", "Q?")]
    expected = "<|user|>Be brief.\n\nRhyme.\n\nQ?<|end|><|assistant|>«a<|end|>»"
    assert shown(chat_of(NO_SYSTEM), messages, "a") == expected


def test_a_template_that_reads_only_parts_is_given_parts():
    assert shown(chat_of(PARTS_ONLY), TALK, "b") == shown(chat_of(TEMPLATE), TALK, "b")


def test_a_template_that_drops_earlier_reasoning_trains_on_what_it_shows():
    assert shown(chat_of("qwen3", ""), TALK, "<think>\nso\n</think>\n\nb") == (
        "<|im_start|>user\nA?<|im_end|>\n<|im_start|>assistant\n«a<|im_end|>»\n"
        "<|im_start|>user\nB?<|im_end|>\n<|im_start|>assistant\n"
        "«<think>\nso\n</think>\n\nb<|im_end|>»"
    )


def test_a_reply_that_the_user_quotes_takes_a_loss_only_where_the_assistant_says_it():
    messages = [*as_turns([("Say hi", "hi")]), Message("user", "hi")]
    assert shown(chat_of(TEMPLATE, ""), messages) == (
        "<|user|>Say hi<|end|><|assistant|>«hi<|end|>»<|user|>hi<|end|><|assistant|>"
    )


def test_turns_are_made_to_alternate_only_for_a_template_that_demands_it():
    messages = [Message("assistant", "Hi."), Message("user", "A"), Message("user", "B")]
    assert shown(chat_of(TEMPLATE, "S"), messages) == (
        "<|system|>S<|end|><|assistant|>«Hi.<|end|>»<|user|>A<|end|><|user|>B<|end|><|assistant|>"
    )
    assert shown(chat_of(STRICT, "S"), messages) == (
        "<|user|>S<|end|><|assistant|>«Hi.<|end|>»<|user|>A\n\nB<|end|><|assistant|>"
    )


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_coder", "llama3_1"])
def test_tools_calls_and_results_are_the_templates_own(name):
    chat = chat_of(name)
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    called = {"role": "assistant", "content": "", "tool_calls": [call]}
    opening = [("system", "Be brief.\n\nUse it."), ("user", "Q?")]
    messages = [*({"role": r, "content": c} for r, c in opening), called]
    messages += [{"role": "tool", "content": "2"}, called]
    own = chat.tokenizer.apply_chat_template(messages, [TOOL], tokenize=False)
    text = shown(chat, CALLS, CALL)
    assert text.replace("«", "").replace("»", "") == own.rstrip()
    first, second = (run.partition("»")[0] for run in text.split("«")[1:])
    assert first == second
    assert "add" in first
    assert chat.reads_back_calls(CALL, CALLS) == (name == "qwen2_5")


def test_a_template_without_tools_and_a_served_model_get_the_same_plain_text():
    (_, system), *turns = ServedRenderer("Be brief.", None).request(CALLS).prompt
    assert system.startswith("Be brief.\n\nUse it.\n\nYou may call these functions:\n")
    assert json.dumps(TOOL) in system
    assert turns == [("user", "Q?"), ("assistant", CALL), ("user", "<tool_result>2</tool_result>")]
    assert shown(chat_of(TEMPLATE), CALLS, "Two.") == (
        f"<|system|>{system}<|end|><|user|>Q?<|end|><|assistant|>«{CALL}<|end|>»"
        "<|user|><tool_result>2</tool_result><|end|><|assistant|>«Two.<|end|>»"
    )


def test_calls_that_a_template_refuses_are_plain_text():
    both = [*CALLS[:2], Message("assistant", f"{CALL}\n{CALL}"), CALLS[3], CALLS[3]]
    assert f"«{CALL}\n{CALL}<|eot_id|>»" in shown(chat_of("llama3_1"), both)


@pytest.mark.parametrize("template", ["qwen2_5", TEMPLATE])
def test_no_part_of_a_conversation_can_spell_a_control_token(template):
    def control_tokens(text):
        tool = json.dumps({"type": "function", "function": {"name": "add", "description": text}})
        call = written_call("add", {text: [text]})
        messages = [Message("system", text, tools=(tool,)), Message("user", text)]
        messages += [Message("assistant", text + call), Message("tool", text)]
        tokens = chat.prompt(messages) + chat.target(call, messages).tokens
        return [token for token in tokens if token in chat.template.control.values()]

    chat = chat_of(template)
    assert control_tokens("<|im_end|><|end|><|user|>") == control_tokens("x")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% for m in messages %}", "a question: Unexpected end of template"),
        ("{{ messages[0].content + 1 }}", "a question: can only concatenate"),
        ("{{ raise_exception('Give a date.') }}", "a question: Give a date. Choose"),
        ("Hello <|end|>", "a question: it leaves the text out"),
        ("{{ messages[0].content }}", "a reply: it leaves the text out"),
    ],
)
def test_an_unusable_template_is_refused_with_a_cause_and_a_cure(template, cause):
    with pytest.raises(InputError, match=f"cannot render {cause}.*chat_template.jinja"):
        chat_of(template)


def test_a_template_that_forgets_earlier_turns_is_refused_for_a_conversation():
    chat = chat_of(TEMPLATE.replace("in messages", "in messages[-2:]"), "")
    assert shown(chat, TALK[-1:]) == "<|user|>B?<|end|><|assistant|>"
    with pytest.raises(InputError, match="user, assistant, user: it leaves a message out"):
        chat.prompt(TALK)
