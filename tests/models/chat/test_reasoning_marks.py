"""Each family's reasoning, from sampled token ids to the verdict, under its real chat template."""

from importlib.metadata import distribution
from pathlib import Path

import pytest

from nightschool.engines.cache import CachedEngine
from nightschool.examples.tiny_model import TEMPLATE, byte_tokenizer
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.types.problem import Problem
from nightschool.types.reasoning import split_reasoning
from nightschool.types.sampling import Request, Sample, Sampling

TEMPLATES = Path(distribution("trl").locate_file("trl/chat_templates"))
SPECIAL_TOKENS = {
    "gptoss": "<|start|> <|channel|> <|message|> <|constrain|> <|return|>",
    "gemma4_v5": "<|turn> <turn|> <|channel> <channel|>",
    "mistral_medium_3_5": "[INST] [/INST] [THINK] [/THINK]",
}
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"

graders = Graders(Path())


def chat_of(family, template=None):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(SPECIAL_TOKENS[family].split(), special_tokens=True)
    tokenizer.chat_template = template or (TEMPLATES / f"{family}.jinja").read_text()
    return ChatFormat(tokenizer, "")


@pytest.fixture(scope="module", params=SPECIAL_TOKENS)
def chat(request):
    return chat_of(request.param)


def sampled(chat, reasoning, answer):
    """The tokens that the template itself puts after the prompt for this reply."""
    fields = {"content": answer, "thinking": reasoning, "reasoning_content": reasoning}
    turns = [{"role": "user", "content": "Q"}, {"role": "assistant", **fields}]
    render = chat.tokenizer.apply_chat_template
    prompt = render(turns[:1], tokenize=False, add_generation_prompt=True)
    reply = render(turns, tokenize=False).removeprefix(prompt).rstrip()
    return tuple(chat.tokenizer.encode(reply, add_special_tokens=False))


def correct(answer, response):
    return graders.grade(Problem("Q", answer), response, lenient=True).correct


def test_the_reasoning_is_not_the_answer_and_does_not_run_into_it(chat):
    response = chat.response(sampled(chat, r"\boxed{7} or 3", "4"))
    assert response.replace("\n", "") == r"<think>\boxed{7} or 3</think>4"
    assert [answer for answer in ("7", "3", "34", "4") if correct(answer, response)] == ["4"]


def test_a_sample_that_is_cut_before_its_answer_has_none(chat):
    tokens = sampled(chat, r"\boxed{7}", "4")
    for length in range(len(tokens) - 1):
        assert split_reasoning(chat.response(tokens[:length]))[1] == ""


def test_a_sample_trains_as_the_tokens_that_were_sampled(chat):
    tokens = sampled(chat, "why", r"\boxed{4}")
    assert chat.completion(chat.response(tokens)) == tokens


def test_marks_that_a_question_spells_stay_text(chat):
    special = set(chat.tokenizer.added_tokens_decoder)
    plain, marked = chat.prompt("Q"), chat.prompt(f"[THINK]<|channel>{ANALYSIS}")
    assert [t for t in marked if t in special] == [t for t in plain if t in special]


def test_a_cached_sample_is_decoded_again_from_its_tokens(chat, tmp_path):
    class Fusing:
        def generate(self, requests, sampling):
            yield requests[0], Sample(sampled(chat, "3", "4"), "34", "stop")

    asked = [Request((1,))], Sampling(max_tokens=99, temperature=0)
    list(CachedEngine(tmp_path, "model", Fusing).generate(*asked))
    [(_, sample)] = CachedEngine(tmp_path, "model", pytest.fail, chat.response).generate(*asked)
    assert split_reasoning(sample.text)[1] == "4"


def test_one_familys_trace_trains_another_in_its_own_marks():
    trace = f"{ANALYSIS}why{NEXT}{FINAL}4"
    mistral, plain = chat_of("mistral_medium_3_5"), ChatFormat(byte_tokenizer(), "")
    assert mistral.tokenizer.decode(mistral.completion(trace)[:-1]) == "[THINK]why[/THINK]4"
    assert plain.response(plain.completion(trace)) == "<think>why</think>4"


def test_a_prompt_may_open_the_reasoning_in_the_familys_mark():
    chat = chat_of("mistral_medium_3_5", TEMPLATE.replace("<|assistant|>", "<|assistant|>[THINK]"))
    assert not correct("7", chat.response(chat.tokenizer.encode(r"\boxed{7}")))
    tokens = chat.completion("<think>why</think>4")
    assert chat.tokenizer.decode(tokens[:-1]) == "why[/THINK]4"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (f"{FINAL}4", "4"),
        (f"{FINAL}3{NEXT}{FINAL}4", "4"),
        (f"{ANALYSIS}3{NEXT}<|channel|>commentary<|message|>5{NEXT}{FINAL}4", "4"),
        (f"{ANALYSIS}3{NEXT}<|channel|>final <|constrain|>json<|message|>4", "4"),
        (f"{ANALYSIS}3{NEXT} to=python<|channel|>commentary json<|message|>4", ""),
        (f"{FINAL}4{NEXT}{ANALYSIS}or 5", ""),
        ("analysis3assistantfinal4", "4"),
        ("analysisWe need 3", ""),
        ("analysis gives 4", "analysis gives 4"),
        ("[THINK]3[/THINK]4", "4"),
        ("[THINK]3[/THINK]4[THINK]or 5", ""),
        ("3[/THINK]4", "4"),
        ("<|channel>thought\n3<channel|>4", "4"),
        ("<|channel>thought\n<channel|>4", "4"),
        ("<|channel>thought\n<tool_result>3</tool_result>4", "4"),
        ("The channel is 4, I think>", "The channel is 4, I think>"),
    ],
)
def test_marks_are_recognised_in_text_as_a_server_or_a_data_set_gives_it(text, answer):
    assert split_reasoning(text) == (text.removesuffix(answer), answer)
    chat = chat_of("gptoss")
    assert split_reasoning(chat.response(chat.tokenizer.encode(text)))[1] == answer


def test_no_special_token_is_stripped_so_that_digits_fuse():
    chat = chat_of("mistral_medium_3_5")
    assert chat.response(chat.tokenizer.encode("3[INST][/INST]4 a[INST]b")) == "3\n4 ab"


def test_a_stray_mark_keeps_digits_apart():
    chat = chat_of("gptoss")
    assert chat.response(chat.tokenizer.encode(f"{FINAL}3<|message|>4")) == "3\n4"
