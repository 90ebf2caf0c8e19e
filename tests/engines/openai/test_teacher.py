"""A served teacher, from params.yaml to the traces."""

import re
import shutil
from datetime import date

import pytest

from nightschool.config.editing import edited
from nightschool.config.settings import parse_settings, read_settings
from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.records import read_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.tables import DIFFICULTY, PROBLEMS, problem_row, read_rows, write_rows
from nightschool.engines.openai import probe
from nightschool.examples.sums import digit_sum
from nightschool.pins.pins import current_pins, write_pins
from nightschool.stages.process import run_stage
from nightschool.types.problem import Problem

SUMS = {problem.question: problem for problem in (digit_sum(a, 2, 3) for a in range(10))}
KEY = "sk-Zq81vT0mW4xLp92Hd7"


@pytest.fixture
def workspace(smoke, tmp_path):
    """Ten problems without solutions, for a teacher that is yet to be given a URL."""
    workspace = Workspace(shutil.copytree(smoke, tmp_path / "w"))
    problems = [Problem(problem.question, problem.answer) for problem in SUMS.values()]
    workspace.output("curate")
    write_rows(workspace.split("train"), map(problem_row, problems), PROBLEMS)
    routes = [{"id": problem.id, "route": "learnable"} for problem in problems]
    write_rows(workspace.output("difficulty") / "difficulty.parquet", routes, DIFFICULTY)
    workspace.params.write_text(edited(workspace.params, ["synthesize.teacher={model: big}"]))
    return workspace


def pins(workspace, *changes):
    workspace.params.write_text(edited(workspace.params, changes))
    return current_pins(workspace, read_settings(workspace.params))


def synthesize(workspace, *changes):
    write_pins(pins(workspace, *changes))
    run_stage(workspace, "synthesize", read_settings(workspace.params).runtime)
    return read_manifest(workspace.artifacts("synthesize"))["counts"]


def solve(exchange):
    solution = "OK" if exchange.question == probe.QUESTION else SUMS[exchange.question].solution
    exchange.complete(
        message={"reasoning": str(exchange.headers["Authorization"]), "content": solution}
    )


def test_a_rerun_counts_refusals_against_the_remembered_problems_too(workspace, server):
    def refuse_one(exchange):
        if exchange.question == next(iter(SUMS)):
            return exchange.answer(400, '{"error": {"message": "Not this one."}}')
        return solve(exchange)

    server.script = refuse_one
    changes = f"runtime.endpoint.url={server.url}", "runtime.endpoint.max_refused=0.15"
    first = synthesize(workspace, *changes, "synthesize.samples=10")
    assert first["samples_refused"] == 10
    assert synthesize(workspace) == first

    server.script = solve
    assert synthesize(workspace)["samples_refused"] == 0


def test_llama_server_teaches(workspace, llama_server):
    changes = [f"runtime.endpoint.url={llama_server.url}"]
    with pytest.raises(NightschoolError, match=r"answered 401.*key_variable"):
        synthesize(workspace, *changes)
    counts = synthesize(workspace, f"runtime.endpoint.key_variable={llama_server.key_variable}")
    traces = read_rows(workspace.traces)
    assert counts["from_teacher"] == len(traces) >= 5
    assert all(row["response"].endswith(f"\\boxed{{{row['answer']}}}") for row in traces)
    synthesize(workspace, "runtime.endpoint.token_budget=0")
    assert read_rows(workspace.traces) == traces


def test_the_teacher_is_paid_once_for_each_sample(workspace, server):
    def asked(*changes):
        server.exchanges.clear()
        assert synthesize(workspace, *changes)["from_teacher"] == 10
        return len(server.exchanges)

    server.script = solve
    assert asked(f"runtime.endpoint.url={server.url}") == 20
    assert asked("synthesize.samples=3") == 10
    assert asked(f"runtime.endpoint={{url: '{server.url}/moved', concurrency: 1}}") == 0
    assert asked("synthesize.teacher.revision=second") == 30
    assert asked("synthesize.teacher.extra.top_k=0") == 30
    assert asked("prompt.system=Hi", "synthesize.few_shot=[{question: q, response: r}]") == 30
    *opening, last = server.exchanges[0].body["messages"]
    assert [tuple(message.values()) for message in opening] == [
        ("system", "Hi"),
        ("user", "q"),
        ("assistant", "r"),
    ]
    assert last["role"] == "user"


def test_traces_keep_the_reasoning_and_no_file_keeps_the_key(workspace, server, monkeypatch):
    monkeypatch.setenv("TEACHER_KEY", KEY)
    server.script = lambda e: e.answer(413) if e.question == "9 + 2 + 3" else solve(e)
    counts = synthesize(
        workspace, f"runtime.endpoint={{url: '{server.url}', key_variable: TEACHER_KEY}}"
    )
    assert (counts["from_teacher"], counts["samples_refused"], counts["grader_failures"]) == (
        9,
        2,
        0,
    )
    assert read_rows(workspace.traces)[0]["response"] == (
        "<think>\nBearer [key]\n</think>\n\n0+2=2 2+3=5 \\boxed{5}"
    )
    files = [path for path in workspace.root.rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ("runtime.endpoint={url: 'http://127.0.0.1/b', timeout: 1, token_budget: 1}", []),
        ("synthesize.teacher.model=bigger", ["synthesize"]),
        ("synthesize.teacher.revision=2", ["synthesize"]),
        ("synthesize.teacher.extra.top_k=0", ["synthesize"]),
    ],
)
def test_only_what_the_model_is_is_pinned(change, stages, workspace):
    before = pins(workspace, "runtime.endpoint.url=http://127.0.0.1/a")
    after = pins(workspace, change)
    assert [path.stem for path in before if before[path] != after[path]] == stages


def test_a_missing_url_is_found_before_any_stage_runs(workspace):
    with pytest.raises(InputError, match=r"runtime\.endpoint\.url"):
        pins(workspace)


def test_only_synthesize_goes_stale_with_the_endpoints_version(workspace):
    found = pins(workspace, "runtime.endpoint.url=http://127.0.0.1/a")
    assert [path.stem for path in found if "endpoint sampler" in found[path]] == ["synthesize"]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("teacher", {"model": "m", "revison": "a"}, "Did you mean revision?"),
        ("teacher", {"model": "m", "revision": date(2030, 1, 31)}, "put the date in quotes"),
        ("teacher", {}, "synthesize.teacher.model is required."),
        ("teacher", 3, "synthesize.teacher is 3, and should be a valid string."),
        ("teacher", {"model": "m", "url": "u"}, "move url to runtime.endpoint."),
        ("teacher", {"model": "m", "extra": {"n": 4}}, "leave out n,"),
        ("endpoint", {"url": "localhost:8000"}, "give the API's base"),
        ("endpoint", {"url": "http://localhost:port"}, "give the API's base"),
        ("endpoint", {"url": f"http://me:{KEY}@localhost"}, "leave out any password"),
        ("endpoint", {"url": f"http://localhost?key={KEY}"}, "leave out any password"),
        ("endpoint", {"key_variable": KEY}, "never the key itself"),
        ("endpoint", {"key": KEY}, "runtime.endpoint.key is not a setting."),
    ],
)
def test_a_wrong_setting_is_named_once_and_shows_no_key(key, value, message):
    section = "synthesize" if key == "teacher" else "runtime"
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        parse_settings({section: {key: value}}, "params.yaml")
    assert len(str(caught.value).splitlines()) == 2
    assert KEY not in str(caught.value)


def test_a_served_teacher_uses_tools(workspace, server):
    (workspace.root / "mine.py").write_text(
        'def add(sum: str):\n    "Adds."\n    return eval(sum) % 10'
    )

    def script(exchange):
        if result := re.fullmatch("<tool_result>(.)</tool_result>", exchange.question):
            exchange.complete(f"\\boxed{{{result[1]}}}")
        else:
            exchange.complete(f"<add>{exchange.question}</add>")

    server.script = script
    changes = f"runtime.endpoint.url={server.url}", "prompt.tools={own: [mine.py:add]}"
    counts = synthesize(workspace, *changes, "synthesize.max_tokens=40")
    assert counts["from_teacher"] == 10
    assert "<add>sum</add> Adds." in server.exchanges[0].body["messages"][0]["content"]
    assert "</add>\n<tool_result>" in read_rows(workspace.traces)[0]["response"]
