"""What `doctor` asks of a served teacher and a served judge."""

import json

import pytest

from nightschool.config.settings import parse_settings
from nightschool.core.errors import InputError, NightschoolError
from nightschool.engines.openai import probe
from nightschool.flows.checks.doubt import DoubtError
from nightschool.flows.checks.services import check_endpoint


@pytest.fixture
def check(server):
    def check(teacher="big", judges=(), **endpoint):
        sources = [
            {"path": f"{number}.jsonl", "grader": "judge", "judge": {"model": {"model": name}}}
            for number, name in enumerate(judges)
        ]
        values = {
            "prompt": {"system": "Box it."},
            "data": {"sources": ["sums.jsonl", *sources]},
            "synthesize": {"teacher": teacher and {"model": teacher}},
            "runtime": {"endpoint": {"url": server.url} | endpoint},
        }
        return check_endpoint(parse_settings(values, "params.yaml"))

    return check


def refuse(exchange, status, message):
    exchange.answer(status, json.dumps({"error": {"message": message}}))


def claude(exchange):
    if {"temperature", "top_p"} <= exchange.body.keys():
        return refuse(exchange, 400, "`temperature` and `top_p` cannot both be specified")
    return exchange.complete("OK", finish="length")


def test_each_served_model_is_asked_once_for_one_token(server, check, monkeypatch):
    monkeypatch.setenv("CLAUDE_KEY", "secret")
    server.script = claude  # Any GET, as of /v1/models, gets an error.
    found = check(judges=["fair", "fair", "big"], key_variable="CLAUDE_KEY")
    assert all(f"The {each} answers" in found for each in ("teacher big", "judge fair"))
    asked = [
        (e.body["model"], e.body["max_tokens"], e.body["temperature"], len(e.body["messages"]))
        for e in server.exchanges
    ]
    assert asked == [("big", 1, 0.7, 2), ("fair", 1, 0, 1), ("big", 1, 0, 1)]
    assert {each.headers["Authorization"] for each in server.exchanges} == {"Bearer secret"}


def test_a_judge_is_checked_without_a_teacher_and_beside_one_that_works(server, check):
    server.script = lambda e: e.complete() if e.body["model"] == "big" else refuse(e, 404, "None.")
    with pytest.raises(NightschoolError, match=r"the judge typo.*404.*the model's name"):
        check(None, ["typo"])
    with pytest.raises(NightschoolError, match=r"teacher big answers.*the judge typo"):
        check(judges=["typo"])


@pytest.mark.parametrize(
    ("status", "cure", "is_warning"),
    [
        (400, "extra", False),
        (401, "key_variable", False),
        (429, "quota", True),
        (503, "url", False),
    ],
)
def test_a_fault_comes_with_its_cure(status, cure, is_warning, server, check):
    server.script = lambda exchange: refuse(exchange, status, "No.")
    with pytest.raises(NightschoolError, match=f"answered {status}.*{cure}") as caught:
        check()
    assert isinstance(caught.value, DoubtError) == is_warning


@pytest.mark.parametrize(
    ("message", "limits"),
    [
        ("Could not finish the message because max_tokens or model output limit was reached.", [1]),
        ("Invalid 'max_output_tokens': integer below minimum value. Expected >= 16.", [1, 512]),
    ],
)
def test_a_model_for_which_one_token_is_too_few_passes(message, limits, server, check):
    server.script = lambda e: refuse(e, 400, message) if e.body["max_tokens"] < 16 else e.complete()
    assert "big answers" in check()
    assert [exchange.body["max_tokens"] for exchange in server.exchanges] == limits


def test_a_mute_server_is_not_waited_for_as_long_as_in_a_stage(server, check, monkeypatch):
    monkeypatch.setattr(probe, "PATIENCE_SECONDS", 0.2)
    server.script = lambda exchange: exchange.hang()
    with pytest.raises(NightschoolError, match=r"no answer in 0\.2 s"):
        check()


def test_nothing_is_sent_without_a_served_model_a_budget_or_an_address(server, check):
    assert check(None) is None
    with pytest.raises(DoubtError, match="token_budget is 0"):
        check(token_budget=0)
    with pytest.raises(InputError, match=r"judge fair.*runtime\.endpoint\.url"):
        check(None, ["fair"], url=None)
    assert server.exchanges == []


def test_a_teacher_that_labels_is_asked_with_its_own_system_message(server):
    server.script = lambda exchange: exchange.complete("OK")
    source = {"path": "raw.jsonl", "teacher": {"model": {"model": "big"}, "system": "Sort it."}}
    values = {"data": {"sources": [source]}, "runtime": {"endpoint": {"url": server.url}}}
    assert "The teacher big answers" in check_endpoint(parse_settings(values, "params.yaml"))
    [exchange] = server.exchanges
    assert exchange.body["messages"][0]["content"] == "Sort it."
