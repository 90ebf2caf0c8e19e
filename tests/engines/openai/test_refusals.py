"""Refusals of one prompt and of everything, each in the form in which its provider sends it."""

import json
import logging
import threading
from types import SimpleNamespace

import pytest

from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.errors import NightschoolError, TransientError
from nightschool.core.hashing import digest
from nightschool.core.workspace import Workspace
from nightschool.engines.cache import CachedEngine
from nightschool.engines.openai import probe
from nightschool.engines.openai.cached import CachedEndpoint
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.policy import open_policy
from nightschool.types.problem import Problem
from nightschool.types.sampling import ChatRequest, Sample, Sampling

SAMPLING = Sampling(50, 0.7)


def error(status, message, **fields):
    return status, {"error": {"message": message, **fields}}


def choice(**fields):
    usage = {"prompt_tokens": 10, "completion_tokens": 0, "total_tokens": 10}
    return 200, {"choices": [{"index": 0, **fields}], "usage": usage}


FLAGGED = 'm requires moderation on OpenAI. Your input was flagged for "violence"'
INVALID = {"type": "invalid_request_error", "param": None}
TOO_LONG = (
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. "
    "Given: 4090 `inputs` tokens and 50 `max_new_tokens`"
)
OF_A_SAMPLE = {
    "OpenAI's output limit": error(
        400,
        "Could not finish the message because max_tokens or model output limit was reached. "
        "Please try again with higher max_tokens.",
        **INVALID,
        code=None,
    ),
    "llama-server": error(500, "Failed to parse input at pos 13: ", code=500, type="server_error"),
    "a newer llama-server": error(
        500,
        "The model produced output that does not match the expected peg-native format",
        code=500,
        type="server_error",
    ),
}
OF_A_PROMPT = {
    "OpenRouter": error(403, FLAGGED, code=403, metadata={"reasons": ["violence"]}),
    "OpenRouter after 200": error(200, FLAGGED, code=403),
    "DeepSeek": error(400, "Content Exists Risk", **INVALID, code="invalid_request_error"),
    "Gemini": choice(finish_reason="content_filter: PROHIBITED_CONTENT"),
    "OpenAI's filter": choice(finish_reason="content_filter", message={"content": "\\boxed{1}"}),
    "OpenAI's refusal": choice(finish_reason="stop", message={"content": None, "refusal": "No."}),
    "TGI": (422, {"error": TOO_LONG, "error_type": "validation"}),
    "TGI behind a router": (400, {"error": TOO_LONG, "error_type": "validation"}),
    "words never seen": (400, "Nein."),
}
OF_EVERYTHING = {
    "a key over its limit": (error(403, "Key limit exceeded", code=403), "key_variable"),
    "a wrong field": (error(400, "Unsupported parameter: 'seed'", **INVALID), "extra"),
    "a wrong max_tokens": (error(400, "The maximum context length is 8 tokens."), "max_tokens"),
}


def each(table):
    return pytest.mark.parametrize("reply", table.values(), ids=table)


def refusing(reply, when=lambda exchange: True):
    status, body = reply
    return lambda e: e.answer(status, json.dumps(body)) if when(e) else e.complete()


def requests(count):
    return [ChatRequest((("system", "Hi"), ("user", f"q{number}"))) for number in range(count)]


@pytest.fixture
def finishes(server, tmp_path):
    """One run of a stage, which shares its cache with the earlier ones."""

    def finishes(count, **settings):
        settings = EndpointSettings(**{"url": server.url, "retries": 0} | settings)
        engine = CachedEndpoint(tmp_path, ServedModel(model="m"), settings)
        samples = dict(engine.generate(requests(count), SAMPLING))
        return [samples[request].finish for request in requests(count)]

    return finishes


@each(OF_A_PROMPT | OF_A_SAMPLE)
def test_an_isolated_refusal_is_skipped_first_or_alone_and_not_cached(
    reply, server, finishes, caplog
):
    caplog.set_level(logging.INFO)
    server.script = refusing(reply, lambda exchange: exchange.question == "q0")
    for _ in range(2):
        assert finishes(3, concurrency=1) == ["refused", "stop", "stop"]
    assert caplog.text.count("m has refused 1 of 3 samples") == 2

    server.script, server.exchanges = lambda exchange: exchange.complete(), []
    assert finishes(3) == ["stop"] * 3
    assert [exchange.question for exchange in server.exchanges] == ["q0"]


@each(OF_EVERYTHING)
@pytest.mark.parametrize(("cached", "wanted", "most_sent"), [(0, 1000, 8), (5, 6, 2)])
def test_a_refusal_of_everything_fails_at_once(reply, cached, wanted, most_sent, server, finishes):
    finishes(cached)
    (status, body), cure = reply
    server.script, server.exchanges = refusing((status, body)), []
    said = rf"answered {status}.*{body['error']['message']}.*{cure}.*rest \({wanted - cached:,} of"
    with pytest.raises(NightschoolError, match=said) as caught:
        finishes(wanted, concurrency=4, retries=3)
    assert not isinstance(caught.value, TransientError)
    assert len(server.exchanges) <= most_sent


def test_the_probe_differs_from_the_refused_request_only_in_its_question(server, finishes):
    server.script = refusing(OF_A_PROMPT["DeepSeek"], lambda exchange: exchange.number == 0)
    finishes(1)
    refused, sent = (exchange.body | {"seed": 0} for exchange in server.exchanges)
    refused["messages"][-1]["content"] = probe.QUESTION
    assert sent == refused


def test_an_answer_to_an_earlier_request_does_not_excuse_a_key_that_has_run_out(server, finishes):
    refused = threading.Event()

    def script(exchange):
        if exchange.question == "q0":
            refused.wait(30)
            return exchange.complete()
        exchange.answer(403, "Key limit exceeded")
        return refused.set()

    server.script = script
    with pytest.raises(NightschoolError, match=r"Key limit exceeded.*rest \(1 of"):
        finishes(2)


@each(OF_A_SAMPLE)
def test_a_probe_whose_sample_is_lost_too_was_still_accepted(reply, server, finishes):
    server.script = refusing(reply)
    assert finishes(1) == ["refused"]
    with pytest.raises(NightschoolError, match="too many to skip"):
        finishes(20)


def test_a_probe_is_retried_and_stays_within_the_budget(server, finishes):
    statuses = [400, 503]
    server.script = lambda e: e.answer(statuses.pop(0)) if statuses else e.complete()
    assert finishes(1, retries=1) == ["refused"]
    statuses.append(400)
    with pytest.raises(NightschoolError, match="budget of 90 tokens"):
        finishes(1, token_budget=90)


def test_the_share_is_of_all_samples_whether_cached_or_not(server, finishes):
    server.script = refusing(OF_A_PROMPT["Gemini"], lambda e: e.question.endswith("7"))
    with pytest.raises(NightschoolError, match=r"6 of 60 samples.*PROHIBITED.*max_refused"):
        finishes(60, max_refused=0.09)
    assert finishes(60, max_refused=0.1).count("refused") == 6
    assert finishes(8, max_refused=0.02).count("refused") == 1
    with pytest.raises(NightschoolError, match="1 of 8 samples"):
        finishes(8, max_refused=0)


def test_a_refused_sample_is_neither_right_nor_wrong(server, graders, tmp_path):
    server.script = refusing(OF_A_PROMPT["DeepSeek"], lambda exchange: exchange.question == "q0")
    runtime = RuntimeSettings(endpoint={"url": server.url})
    served = ServedModel(model="m")
    with open_policy(Workspace(tmp_path), served, PromptSettings(), runtime) as policy:
        groups = policy.sample([Problem("q0", "1"), Problem("q1", "1")], Decoding(), seed=0)
    verdicts = [trajectory.verdict for (trajectory,) in graded(groups, graders, lenient=False)]
    assert [(each.correct, each.failed) for each in verdicts] == [(False, True), (False, False)]


def test_a_sample_that_was_cached_with_no_length_gets_one_for_free(server, tmp_path):
    (request,) = requests(1)
    paid = SimpleNamespace(generate=lambda *_: [(request, Sample((), "twelve bytes", "stop", 0))])
    cache = CachedEngine(tmp_path, digest("m", "", {}), lambda: paid, sampler="endpoint sampler")
    list(cache.generate([request], SAMPLING))
    engine = CachedEndpoint(tmp_path, ServedModel(model="m"), EndpointSettings(url=server.url))
    assert [sample.length for _, sample in engine.generate([request], SAMPLING)] == [3]
    assert server.exchanges == []


INTERNAL = error(500, "An internal error has occurred.", code=500)


def test_a_500_that_one_prompt_always_gets_is_skipped_on_every_run(server, finishes):
    server.script = refusing(INTERNAL, lambda exchange: exchange.question == "q0")
    for _ in range(2):
        assert finishes(3, concurrency=1, retries=1) == ["refused", "stop", "stop"]


@pytest.mark.parametrize("retries", [0, 2])
def test_an_outage_of_500s_is_never_taken_for_refusals(retries, server, finishes):
    finishes(1)
    server.script = refusing(INTERNAL)
    with pytest.raises(TransientError, match=r"answered 500.*rest \(39 of"):
        finishes(40, retries=retries)

    # This outage ends just as the sample's retries do.
    server.script, server.exchanges = refusing(INTERNAL, lambda e: e.number <= retries), []
    assert finishes(2, retries=retries) == ["stop", "stop"]


@pytest.mark.parametrize("aborted", ["", "<think>\nLet me\n</think>\n\n", "<think>Let me"])
@pytest.mark.parametrize("second", ["It is 1.", ""])
def test_an_aborted_reply_that_was_cached_as_finished_is_asked_for_once_more(
    aborted, second, server, tmp_path
):
    stored = [(aborted, "stop"), ("Paid for.", "stop"), ("<think>Cut", "length")]
    samples = [Sample((), text, finish, 5) for text, finish in stored]
    paid = SimpleNamespace(generate=lambda asked, _: zip(asked, samples, strict=True))
    cache = CachedEngine(tmp_path, digest("m", "", {}), lambda: paid, sampler="endpoint sampler")
    list(cache.generate(requests(3), SAMPLING))

    server.script = lambda exchange: exchange.complete(message={"content": second})
    for _ in range(2):
        engine = CachedEndpoint(tmp_path, ServedModel(model="m"), EndpointSettings(url=server.url))
        drawn = dict(engine.generate(requests(3), SAMPLING))
        assert [drawn[each].text for each in requests(3)] == [second, "Paid for.", "<think>Cut"]
        assert [exchange.question for exchange in server.exchanges] == ["q0"]
