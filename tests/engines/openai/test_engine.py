"""The endpoint engine against a scripted server."""

import json
import logging
import os
import signal
import socket
import threading
import time
import traceback
from urllib.parse import quote

import pytest

from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.core.errors import InputError, NightschoolError
from nightschool.engines.cache import CachedEngine
from nightschool.engines.openai import limits
from nightschool.engines.openai.client import retry_after
from nightschool.engines.openai.engine import EndpointEngine
from nightschool.types.sampling import ChatRequest, Sample, Sampling

SAMPLING = Sampling(50, 0.7, top_p=0.9)
KEY = "sk-Zq81/vT0+mW4xLp92Hd7"
PATIENCE = 30
"""Only a failing test waits this long."""


def requests(count):
    return [ChatRequest((("user", f"q{number}"),)) for number in range(count)]


@pytest.fixture
def engine(server):
    def engine(extra=None, **settings):
        settings = {"url": server.url, "timeout": PATIENCE} | settings
        return EndpointEngine(
            ServedModel(model="m", extra=extra or {}), EndpointSettings(**settings)
        )

    return engine


@pytest.fixture
def draw(engine):
    def draw(count=1, **settings):
        return dict(engine(**settings).generate(requests(count), SAMPLING))

    return draw


@pytest.fixture
def keyed(monkeypatch):
    monkeypatch.setenv("TEACHER_KEY", f"{KEY}\n")
    return {"key_variable": "TEACHER_KEY"}


def test_a_request_sets_each_sampling_field_and_sends_no_key_unasked(server, draw, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (sample,) = draw().values()
    (exchange,) = server.exchanges
    assert (exchange.path, exchange.headers["Authorization"]) == ("/v1/chat/completions", None)
    assert sample == Sample((), f"q0/{exchange.body.pop('seed')}", "stop", 20)
    assert exchange.body == {
        "model": "m",
        "messages": [{"role": "user", "content": "q0"}],
        "temperature": 0.7,
        "top_p": 0.9,
        "max_tokens": 50,
    }


def test_a_top_p_of_1_is_sent_only_as_an_extra_or_beside_min_p(server, engine):
    for extra in ({}, {"top_k": 5}, {"top_p": 1}, {"min_p": 0}):
        dict(engine(extra).generate(requests(1), Sampling(50, 0.7)))
    assert [each.body.get("top_p", "none") for each in server.exchanges] == ["none", "none", 1, 1]


def test_fields_can_be_added_taken_out_and_renamed(server, draw):
    extra = {"reasoning_effort": "low", "temperature": None, "top_p": None, "seed": None}
    draw(extra=extra, max_tokens_field="max_completion_tokens")
    body = server.exchanges[0].body
    assert set(body) == {"model", "messages", "reasoning_effort", "max_completion_tokens"}


def test_a_server_that_ignores_n_gives_every_sample(engine):
    several = [ChatRequest((("user", "q"),), index) for index in range(5)]
    assert len({sample.text for _, sample in engine().generate(several, SAMPLING)}) == 5


def test_as_many_requests_are_in_flight_as_allowed_and_no_more(server, draw):
    all_there, open_now, seen = threading.Barrier(3), set(), []

    def script(exchange):
        open_now.add(exchange)
        all_there.wait(PATIENCE)
        time.sleep(0.02)  # For a fourth to show itself.
        seen.append(len(open_now))
        open_now.remove(exchange)
        exchange.complete()

    server.script = script
    assert len(draw(12, concurrency=3, retries=0)) == 12
    assert max(seen) == 3


@pytest.mark.parametrize(
    ("message", "finish", "text"),
    [
        ({"reasoning_content": " a ", "content": "\nb"}, "stop", "<think>\na\n</think>\n\nb"),
        ({"reasoning": "a", "content": "b"}, "stop", "<think>\na\n</think>\n\nb"),
        ({"reasoning": "a", "content": "b"}, "length", "<think>\na\n</think>\n\nb"),
        ({"reasoning": "\\boxed{1}", "content": None}, "length", "<think>\n\\boxed{1}"),
        ({"reasoning": None, "content": "<think>a</think>b"}, "stop", "<think>a</think>b"),
        ({"content": "a</think>b"}, "stop", "<think>\na</think>b"),
        ({"content": "half \ud83d"}, "length", "half ?"),
    ],
)
def test_reasoning_comes_back_between_think_tags(message, finish, text, server, draw):
    server.script = lambda exchange: exchange.complete(finish=finish, message=message)
    assert list(draw().values()) == [Sample((), text, finish, 20)]


@pytest.mark.parametrize(
    ("usage", "length", "spent"),
    [
        ({"prompt_tokens": 5, "completion_tokens": 9, "completion_tokens_details": None}, 9, 14),
        ({"completion_tokens": 40, "completion_tokens_details": {"reasoning_tokens": 37}}, 3, 40),
        ({"prompt_tokens": 5, "completion_tokens": 9, "total_tokens": 30}, 9, 30),
        (None, 3, 2 + 16 + 50),
    ],
)
def test_length_is_what_can_be_read_and_cost_is_what_is_billed(
    usage, length, spent, server, engine
):
    server.script = lambda exchange: exchange.complete("twelve bytes", usage=usage)
    engine = engine()
    ((_, sample),) = engine.generate(requests(1), SAMPLING)
    assert (sample.length, engine.budget.spent) == (length, spent)


@pytest.mark.parametrize(
    ("completion", "reasoning", "total", "hidden", "shown", "spent"),
    [
        pytest.param(330, 300, 340, 30, 330, 340, id="OpenAI"),
        pytest.param(30, 300, 340, 30, 330, 340, id="xAI"),
        pytest.param(300, 30, 340, 300, 330, 340, id="xAI with little reasoning"),
        pytest.param(30, 300, None, 30, 330, 340, id="no total"),
        pytest.param(30, None, 340, 30, 30, 340, id="Gemini"),
    ],
)
def test_reasoning_tokens_count_once_and_only_if_shown(
    completion, reasoning, total, hidden, shown, spent, server, engine
):
    usage = {"prompt_tokens": 10, "completion_tokens": completion, "total_tokens": total}
    usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    server.script = lambda e: e.complete(
        message={"content": "b", "reasoning_content": "a" * (e.question == "q1")}, usage=usage
    )
    engine = engine()
    samples = dict(engine.generate(requests(2), SAMPLING))
    assert [samples[request].length for request in requests(2)] == [hidden, shown]
    assert engine.budget.spent == 2 * spent


@pytest.mark.parametrize(
    ("choice", "finish"),
    [
        ({"message": {"content": "a"}}, "stop"),
        ({"message": {"content": "a"}, "finish_reason": "eos_token"}, "stop"),
        ({"message": {"content": "a"}, "finish_reason": "model_length"}, "length"),
        ({"finish_reason": "length"}, "length"),
    ],
)
def test_each_servers_way_to_end_a_sample_is_read(choice, finish, server, draw):
    server.script = lambda exchange: exchange.complete(choices=[choice])
    assert [sample.finish for sample in draw(retries=0).values()] == [finish]


def trickle(exchange):
    exchange.answer(200, headers={"Content-Length": 10**6})
    while True:
        exchange.wfile.write(b" ")
        time.sleep(0.01)


PASSING = {
    "429": lambda exchange: exchange.answer(429),
    "500": lambda exchange: exchange.answer(500),
    "503": lambda exchange: exchange.answer(503, headers={"Retry-After": "soon"}),
    "no reply": lambda exchange: None,
    "half a reply": lambda exchange: exchange.answer(200, "{", {"Content-Length": 99}),
    "not gzip": lambda exchange: exchange.answer(200, "{}", {"Content-Encoding": "gzip"}),
    "a page": lambda exchange: exchange.answer(200, "<html>"),
    "no choices": lambda exchange: exchange.complete(choices=[]),
    "aborted": lambda exchange: exchange.complete(finish="abort"),
    "DeepSeek is busy": lambda exchange: exchange.complete(finish="insufficient_system_resource"),
    "unfinished": lambda exchange: exchange.complete(finish=None),
    "no message": lambda exchange: exchange.complete(message=None),
    "an error after 200": lambda exchange: exchange.answer(200, '{"error": {"code": 502}}'),
}


@pytest.mark.parametrize("fault", PASSING.values(), ids=PASSING)
def test_a_passing_fault_is_retried_as_often_as_allowed(fault, server, draw):
    expected = draw()
    server.script = lambda exchange: fault(exchange) if exchange.number < 6 else exchange.complete()
    with pytest.raises(NightschoolError, match=r"next run asks only for the rest \(1 of"):
        draw(retries=2)
    assert len(server.exchanges) == 1 + 3
    assert draw(retries=2) == expected


@pytest.mark.parametrize("stall", [lambda exchange: exchange.hang(), trickle], ids=["mute", "slow"])
def test_a_request_that_never_ends_is_timed_out_and_counted_as_paid(stall, server, engine):
    server.script = stall
    engine = engine(timeout=0.2, retries=1)
    with pytest.raises(NightschoolError, match=r"no answer in 0.2 s. Raise runtime.endpoint.time"):
        dict(engine.generate(requests(1), SAMPLING))
    assert engine.budget.spent == 2 * (2 + 16 + 50)


def test_a_server_that_is_down_is_named(draw):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        with pytest.raises(NightschoolError, match=f"{url} could not be reached"):
            draw(url=url, retries=1)


@pytest.mark.parametrize(
    ("status", "cure"),
    [(401, "key_variable"), (404, "/v1"), (307, "endpoint.url")],
)
def test_a_lasting_fault_is_not_retried(status, cure, server, draw):
    moved = {"Location": f"{server.url}/elsewhere"}
    server.script = lambda exchange: exchange.answer(status, "Not\n\x1bso.", moved)
    with pytest.raises(NightschoolError, match=rf"answered {status} \(Not \\x1bso.\).*{cure}"):
        draw(9, concurrency=1)
    assert len(server.exchanges) == 1


def test_no_request_is_sent_before_retry_after(server, draw):
    reopens = []

    def script(exchange):
        reopens.append(time.monotonic() + 0.5)
        if time.monotonic() < reopens[0]:
            exchange.answer(429, headers={"Retry-After": "0.5"})
        else:
            exchange.complete()

    server.script = script
    assert len(draw(3, concurrency=1, retries=1)) == 3
    assert len(server.exchanges) == 4


def test_a_wait_of_a_day_is_reported_and_not_sat_out(server, draw):
    server.script = lambda exchange: exchange.answer(429, headers={"Retry-After": 86400})
    with pytest.raises(NightschoolError, match="a wait of 24 h"):
        draw()


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("7", 7), ("Thu, 01 Jan 1970 00:02:00 GMT", 20), ("Thu, 01 Jan 1970 00:01:00 GMT", 0)]
    + [(nonsense, 0) for nonsense in ("", "-1", "nan", "1 Jan 99999999999 00:00:00 GMT")],
)
def test_retry_after_is_seconds_or_a_date(value, seconds):
    assert retry_after({"retry-after": value}, now=100) == seconds


@pytest.mark.parametrize(("faults", "longest"), [(1, 1), (2, 2), (4, 8), (7, 60), (5000, 60)])
def test_the_pause_doubles_up_to_a_minute(faults, longest):
    pauses = {limits.pause(faults, 0) for _ in range(50)}
    assert longest / 2 <= min(pauses) < max(pauses) <= longest
    assert limits.pause(faults, 90) == 90


def test_a_rate_limit_that_lets_others_through_uses_up_no_retries(server, draw):
    others_done = []

    def script(exchange):
        if exchange.question == "q0" and len(others_done) < 12:
            waiting_for = len(others_done) + 2
            deadline = time.monotonic() + PATIENCE
            while len(others_done) < min(waiting_for, 12) and time.monotonic() < deadline:
                time.sleep(0.001)
            exchange.answer(429)
        else:
            time.sleep(0.01)
            others_done.append(exchange)
            exchange.complete()

    server.script = script
    assert len(draw(13, concurrency=2, retries=2)) == 13


def test_the_budget_is_never_passed_and_no_paid_sample_is_lost(server, engine, tmp_path):
    def draw(budget):
        cached = CachedEngine(tmp_path, "m", lambda: engine(token_budget=budget))
        return dict(cached.generate(requests(10), SAMPLING))

    # A sample could cost 68 and does cost 30, so the last that fits starts at 150 of 240.
    with pytest.raises(NightschoolError, match=r"240 tokens is used up: 180 are spent.*rest \(4 "):
        draw(240)
    assert len(server.exchanges) == 6
    assert len(draw(240)) == len(server.exchanges) == 10
    assert len(draw(0)) == len(server.exchanges) == 10


def test_samples_on_their_way_are_kept_when_another_request_fails(server, engine):
    all_there = threading.Barrier(3)

    def script(exchange):
        all_there.wait(PATIENCE)
        if exchange.question == "q0":
            return exchange.answer(402)
        time.sleep(0.2)
        return exchange.complete()

    server.script, kept = script, {}
    with pytest.raises(NightschoolError, match="402"):
        kept.update(engine(concurrency=3).generate(requests(3), SAMPLING))
    assert set(kept) == set(requests(3)[1:])


@pytest.mark.parametrize("during", ["a request", "a pause"])
def test_ctrl_c_hangs_up_without_waiting(during, server, engine):
    hung_up = threading.Event()

    def script(exchange):
        if exchange.number == 0:
            return exchange.complete()
        if during == "a pause":
            exchange.answer(429, headers={"Retry-After": 600})
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)
        exchange.hang()
        return hung_up.set()

    server.script, kept = script, {}
    # A shell starts a background job with SIGINT ignored.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            kept.update(engine(concurrency=1, timeout=600).generate(requests(5), SAMPLING))
    finally:
        signal.signal(signal.SIGINT, usual)
    assert hung_up.wait(PATIENCE)
    assert (len(kept), len(server.exchanges)) == (1, 2)


ECHOES = {
    "whole": lambda e: e.answer(401, f"Bad key: {e.headers['Authorization']}"),
    "cut short": lambda e: e.answer(500, f"Bad key {KEY[:12]}***"),
    "at the end of the quote": lambda e: e.answer(400, "x " * 143 + KEY),
    "escaped": lambda e: e.answer(429, json.dumps(KEY).replace("/", "\\/") + quote(KEY)),
    "in a refusal": lambda e: e.answer(413, KEY),
    "in place of a completion": lambda e: e.complete(choices=KEY),
    "in place of HTTP": lambda e: e.wfile.write(f"{KEY}\r\n\r\n".encode()),
    "in a sample": lambda e: e.complete(message={"content": KEY, "reasoning": KEY}),
}


@pytest.mark.parametrize("echo", ECHOES.values(), ids=ECHOES)
def test_the_key_is_sent_and_never_shown(echo, server, draw, keyed, caplog):
    caplog.set_level(logging.INFO)
    server.script = echo
    try:
        shown = repr(draw(retries=1, **keyed))
    except NightschoolError:
        shown = traceback.format_exc()
    shown += caplog.text
    assert server.exchanges[0].headers["Authorization"] == f"Bearer {KEY}"
    assert "[key]" in shown
    assert not [KEY[at : at + 6] for at in range(len(KEY) - 5) if KEY[at : at + 6] in shown]


def test_a_placeholder_for_a_key_does_not_maim_samples(server, draw, keyed, monkeypatch):
    monkeypatch.setenv("TEACHER_KEY", "x")
    server.script = lambda exchange: exchange.complete("\\boxed{x}")
    assert [sample.text for sample in draw(**keyed).values()] == ["\\boxed{x}"]


@pytest.mark.parametrize("value", ["", f"{KEY}\n{KEY}", f"{KEY}é"])
def test_a_missing_or_malformed_key_is_named_by_its_variable(value, draw, keyed, monkeypatch):
    monkeypatch.setenv("TEACHER_KEY", value)
    with pytest.raises(InputError, match="TEACHER_KEY") as caught:
        draw(**keyed)
    assert KEY not in str(caught.value)
