"""What every engine must do, shown on the smoke recipe's teacher against transformers itself."""

from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch

from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import Decoding
from nightschool.engines.choose_engine import start_engine
from nightschool.engines.openai.engine import EndpointEngine
from nightschool.flows.serve import serving
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.io import load_model
from nightschool.rollouts.policy import open_policy
from nightschool.types.sampling import ChatRequest, Request, Sampling

from ..vision.conftest import here, picture, pictured, vlm  # noqa: F401
from ..vision.tiny import plain_answers

QUESTIONS = ["1 + 2 + 3", "9 + 9 + 9", "4 + 0 + 7", "5 + 8 + 2"]
GREEDY = Sampling(24, 0.0)
HOT = Sampling(24, 1.5, seed=3)


def named(engine):
    """The group keeps an engine's tests on one worker, which then starts it once."""
    return pytest.param(engine, marks=pytest.mark.xdist_group(f"conformance-{engine}"))


@pytest.fixture(scope="module", params=[named("embedded"), named("endpoint"), named("vllm")])
def subject(request, tiny_teacher, chat):
    """An engine, and the function that makes its request from a question and an index."""
    if request.param == "endpoint":
        # Left alone, llama-server narrows the distribution with defaults of its own.
        served = ServedModel(model="teacher", extra={"top_k": 0, "min_p": 0})
        engine = EndpointEngine(served, request.getfixturevalue("llama_server"))
        return engine, lambda question, index=0: ChatRequest((("user", question),), index)
    if request.param == "vllm":
        pytest.importorskip("vllm")
    runtime = RuntimeSettings(engine={"embedded": "torch", "vllm": "vllm"}[request.param])
    engine = start_engine(tiny_teacher, chat, runtime)
    return engine, lambda question, index=0: Request(chat.prompt(question), index)


@pytest.fixture
def draw(subject):
    """The samples of some questions, `count` of each, in that order."""
    engine, ask = subject

    def draw(questions, sampling, count=1):
        requests = [ask(question, index) for question in questions for index in range(count)]
        samples = dict(engine.generate(requests, sampling))
        return [samples[request] for request in requests]

    return draw


@pytest.fixture(scope="module")
def model(tiny_teacher):
    return load_model(tiny_teacher)


def greedy_tokens(model, chat, question):
    prompt = chat.prompt(question)
    output = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=24)
    return tuple(output[0, len(prompt) :].tolist())


def test_each_distinct_request_is_answered_once(subject):
    engine, ask = subject
    requests = [ask(question, index) for question in QUESTIONS for index in range(3)]
    answered = [request for request, _ in engine.generate(requests + requests[:5], HOT)]
    assert sorted(answered, key=requests.index) == requests
    assert list(engine.generate([], HOT)) == []


def test_a_greedy_sample_is_that_of_generate(draw, model, chat):
    for question, sample in zip(QUESTIONS, draw(QUESTIONS, GREEDY), strict=True):
        tokens = greedy_tokens(model, chat, question)
        assert tokens[-1] in chat.stop_tokens
        assert (sample.text, sample.finish) == (chat.response(tokens), "stop")
        assert sample.length == len(tokens)
        assert sample.counted or sample.tokens == tokens


def test_a_sample_is_cut_off_at_max_tokens(draw, model, chat):
    (sample,) = draw(QUESTIONS[:1], replace(GREEDY, max_tokens=5))
    opening = chat.response(greedy_tokens(model, chat, QUESTIONS[0])[:5])
    assert (sample.text, sample.finish, sample.length) == (opening, "length", 5)


def test_the_seed_and_the_index_decide_a_sample(draw):
    samples = draw(QUESTIONS[:1], HOT, 16)
    assert len(set(samples)) > 2
    assert draw(QUESTIONS[:1], HOT, 16) == samples
    assert draw(QUESTIONS[:1], replace(HOT, seed=4), 16) != samples


def test_other_requests_have_no_say_in_a_sample(draw):
    assert draw(QUESTIONS[::-1], HOT, 8)[-8:-4] == draw(QUESTIONS[:1], HOT, 4)


def test_a_narrow_nucleus_leaves_only_the_likeliest_token(draw):
    narrow = draw(QUESTIONS[:1], replace(HOT, top_p=0.01), 16)
    assert set(narrow) == set(draw(QUESTIONS[:1], GREEDY))


@pytest.mark.parametrize("temperature", [1.0, 1.5])
def test_samples_follow_the_models_distribution(temperature, draw, model, chat):
    prompt, tokens = chat.prompt(QUESTIONS[0]), greedy_tokens(model, chat, QUESTIONS[0])
    logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    chance = (logits / temperature).softmax(-1)[range(len(tokens)), tokens].prod().item()

    samples = draw(QUESTIONS[:1], Sampling(len(tokens), temperature), 200)
    seen = sum(s.text == chat.response(tokens) and s.length == len(tokens) for s in samples)
    assert abs(seen - 200 * chance) < 4 * (200 * chance * (1 - chance)) ** 0.5 + 1


def test_logprobs_are_those_after_the_temperature_or_are_refused(subject, draw, model, chat):
    asking = replace(HOT, logprobs=True)
    if isinstance(subject[0], EndpointEngine):
        with pytest.raises(ValueError, match="An endpoint gives no log-probabilities"):
            draw(QUESTIONS[:1], asking)
        return
    samples, prompt = draw(QUESTIONS[:1], asking, 4), chat.prompt(QUESTIONS[0])
    assert [replace(each, logprobs=()) for each in samples] == draw(QUESTIONS[:1], HOT, 4)
    for sample in samples:
        logits = model(torch.tensor([prompt + sample.tokens])).logits[0, len(prompt) - 1 : -1]
        expected = (logits / HOT.temperature).log_softmax(-1)[range(sample.length), sample.tokens]
        # On a GPU the engines compute in 16 bits.
        tolerance = 0.2 if torch.cuda.is_available() else 1e-3
        assert sample.logprobs == pytest.approx(expected.tolist(), abs=tolerance)


def test_a_prompt_beyond_the_context_comes_back_empty_and_harms_no_other(draw, model):
    endless = "1" * (model.config.max_position_embeddings + 1)
    empty, other = draw([endless, QUESTIONS[0]], GREEDY)
    assert (empty.text, empty.length) == ("", 0)
    assert empty.finish != "stop"
    assert [other] == draw(QUESTIONS[:1], GREEDY)


def test_a_call_that_is_abandoned_leaves_nothing_behind(subject):
    engine, ask = subject
    abandoned = engine.generate([ask(QUESTIONS[0], index) for index in range(32)], HOT)
    next(abandoned)
    abandoned.close()
    assert [request for request, _ in engine.generate([ask(QUESTIONS[1])], HOT)] == [
        ask(QUESTIONS[1])
    ]


@pytest.mark.parametrize("engine", ["embedded", "endpoint", "vllm"])
def test_greedy_answers_about_images_are_those_of_generate(engine, here, vlm, pictured):  # noqa: F811
    if engine == "vllm":
        pytest.importorskip("vllm")
    model, runtime = vlm, RuntimeSettings(engine="vllm" if engine == "vllm" else "torch")
    with ExitStack() as stack:
        if engine == "endpoint":
            here.params.write_text("{prompt: {system: ''}, runtime: {engine: torch}}")
            url = stack.enter_context(serving(here, vlm.location, port=0, cwd=here.root))
            model = ServedModel(model="seer")
            runtime = RuntimeSettings(endpoint=EndpointSettings(url=url, retries=0))
        policy = stack.enter_context(open_policy(here, model, PromptSettings(system=""), runtime))
        groups = policy.sample(pictured, Decoding(max_tokens=12, temperature=0.0), 0)
    plain = plain_answers(vlm.location, [each.messages for each in pictured], here.images, 12)
    assert len(set(plain)) == len(plain)
    if engine == "endpoint":
        texts = [ChatFormat.load(vlm, "").response(tokens).strip() for tokens in plain]
        assert [each.text.strip() for (each,) in groups] == texts
    else:
        assert [each.tokens for (each,) in groups] == plain
