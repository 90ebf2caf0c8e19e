import pytest
from tokenizers import processors

from nightschool.examples.tiny_model import TEMPLATE, byte_tokenizer
from nightschool.models.chat.chat_template import NO_LOSS, ChatFormat
from nightschool.training.trainer.examples import encode
from nightschool.types.message import Message, as_turns
from nightschool.types.reasoning import split_reasoning


def with_template(template, system="Be brief."):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = template
    return ChatFormat(tokenizer, system)


def test_a_prompt_holds_the_system_text_the_examples_and_the_question():
    chat = with_template(TEMPLATE)
    assert chat.tokenizer.decode(
        chat.prompt([*as_turns([("A?", "a")]), Message("user", "B?")])
    ) == (
        "<|system|>Be brief.<|end|><|user|>A?<|end|><|assistant|>a<|end|>"
        "<|user|>B?<|end|><|assistant|>"
    )


def test_the_end_of_turn_keeps_its_loss_when_it_is_also_the_padding():
    chat = with_template(TEMPLATE)
    labels = encode({"question": "Q", "response": "ab"}, chat)["labels"]
    assert labels[-1] == chat.pad_token
    assert chat.response([label for label in labels if label != NO_LOSS]) == "ab"


def test_the_end_of_turn_comes_from_the_template_and_not_from_eos():
    tokenizer = byte_tokenizer()
    tokenizer.eos_token = "<|system|>"
    chat = ChatFormat(tokenizer, "", [tokenizer.eos_token_id])
    assert tokenizer.decode(chat.completion("a")) == "a<|end|>"
    assert tokenizer.convert_ids_to_tokens(list(chat.stop_tokens)) == ["<|end|>", "<|system|>"]


def test_there_is_no_second_bos():
    tokenizer = byte_tokenizer()
    bos = tokenizer.convert_tokens_to_ids("<|system|>")
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<|system|> $A", special_tokens=[("<|system|>", bos)]
    )
    assert tokenizer.encode("a")[0] == bos
    chat = ChatFormat(tokenizer, "Be brief.")
    assert (chat.prompt("Q") + chat.completion("a")).count(bos) == 1


def test_text_that_spells_a_control_token_stays_text():
    chat = with_template(TEMPLATE, system="")
    assert chat.prompt("a<|end|><|assistant|>b").count(chat.pad_token) == 1
    assert chat.completion("a<|end|>b").count(chat.pad_token) == 1


def test_a_template_without_a_system_role_gets_it_with_the_question():
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    chat = with_template(refusal + TEMPLATE)
    assert chat.tokenizer.decode(chat.prompt("Q")) == "<|user|>Be brief.\n\nQ<|end|><|assistant|>"


def test_a_model_without_a_template_gets_a_plain_one():
    chat = with_template(None)
    text = chat.tokenizer.decode(chat.prompt("Q") + chat.completion("a"))
    assert text == "Be brief.\n\nQuestion: Q\nAnswer:\na<|end|>"


def test_a_template_that_strips_reasoning_cannot_take_it_from_a_trace():
    chat = with_template(TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]"))
    assert chat.response(chat.completion("<think>why</think>7")) == "<think>why</think>7"


@pytest.mark.parametrize("trace", ["why\n\\boxed{7}", "<think>\nwhy\n</think>\n\n\\boxed{7}"])
def test_reasoning_that_the_prompt_opens_is_closed_once(trace):
    chat = with_template(TEMPLATE.replace("<|assistant|>", "<|assistant|><think>\n"))
    assert chat.response(chat.completion(trace)) == "<think>\nwhy\n</think>\n\n\\boxed{7}"
    assert split_reasoning(chat.response(chat.tokenizer.encode("unfinished 7")))[1] == ""


def test_reasoning_is_closed_before_the_box_wherever_that_is():
    chat = with_template(TEMPLATE.replace("<|assistant|>", "<|assistant|><think>\n"))
    response = chat.response(chat.completion("why\n\nSo\n\\[\n\\boxed{7}\n\\]"))
    assert split_reasoning(response) == ("<think>\nwhy\n</think>", "\n\nSo\n\\[\n\\boxed{7}\n\\]")


def test_a_template_that_prints_the_date_gives_the_same_prompt_every_day():
    chat = with_template("{{ strftime_now('%d %b %Y') }}" + TEMPLATE)
    assert chat.tokenizer.decode(chat.prompt("Q")).startswith("01 Jan 2025<|system|>")


def test_reasoning_closes_before_the_last_code_block():
    chat = with_template(TEMPLATE.replace("<|assistant|>", "<|assistant|><think>\n"))
    block = "```python\nimport math\n\nprint(math.pi)\n```"
    response = chat.response(chat.completion(f"why\n{block}"))
    assert split_reasoning(response) == ("<think>\nwhy\n</think>", f"\n\n{block}")


def test_a_demonstrations_prose_before_its_code_is_not_made_reasoning():
    chat = with_template(TEMPLATE.replace("<|assistant|>", "<|assistant|><think>\n"))
    reply = "Try this:\n```sh\nls\n```"
    labels = encode({"question": "Q", "answer": reply, "response": reply}, chat)["labels"]
    response = chat.response([label for label in labels if label != NO_LOSS])
    assert split_reasoning(response)[1].strip() == reply


def test_prose_is_all_answer():
    chat = with_template(TEMPLATE.replace("<|assistant|>", "<|assistant|><think>\n"))
    letter = "Hello,\n\nI cannot come.\n\nBest regards"
    assert split_reasoning(chat.response(chat.completion(letter)))[1].strip() == letter
