import json
import pickle
import shutil
import weakref
from dataclasses import replace

import pytest

from nightschool.config.editing import edited
from nightschool.core.console import tally
from nightschool.core.errors import InputError
from nightschool.core.hashing import file_hash
from nightschool.core.workspace import Workspace
from nightschool.data.tables import PROBLEMS, problem_row, read_problems, read_rows, write_rows
from nightschool.engines.torch.engine import TorchEngine
from nightschool.evaluation import timing
from nightschool.flows.commands.compare import compare
from nightschool.flows.compare import compare_models
from nightschool.flows.lock import _opened, _take
from nightschool.rollouts import policy
from nightschool.types.problem import ANSWER_FORMATS, DEMONSTRATIONS, LABELLED_BY, Problem


def tree(root):
    """The hash of each file, and the name of each folder, outside the sample cache."""
    paths = (p for p in root.rglob("*") if not p.is_relative_to(Workspace(root).samples))
    return {path: path.is_file() and file_hash(path) for path in paths}


def with_dev(shell, problems, *changes):
    workspace = Workspace(shell.root)
    workspace.params.write_text(edited(workspace.params, changes))
    workspace.output("curate")
    workspace.split("dev").unlink(missing_ok=True)
    write_rows(workspace.split("dev"), map(problem_row, problems), PROBLEMS)
    return workspace


def demonstrations():
    return [
        Problem(f"1 + 2 + {n}", f"It ends in {n + 3}.", grader=DEMONSTRATIONS) for n in range(5)
    ]


@pytest.mark.parametrize(("split", "key"), [("dev", "dev"), ("test", "models")])
def test_a_stages_figures_are_those_of_metrics_json_and_come_from_the_cache(finished, split, key):
    reported = json.loads((finished.root / "reports/metrics.json").read_text())[key]
    generated = tally["generated"]
    assert compare_models(Workspace(finished.root), list(reported), split).models == reported
    assert tally["generated"] == generated


def test_the_flipped_problems_are_those_on_which_the_stored_answers_differ(finished):
    comparison = compare_models(Workspace(finished.root), ["sft", "base"], "test")
    sft, base = (
        {
            row["id"]: row
            for row in read_rows(finished.root / f"artifacts/evaluate/{name}/answers.parquet")
        }
        for name in ("sft", "base")
    )
    flips = comparison.flipped["base"]
    assert flips
    assert {flip.id for flip in flips} == {
        i for i in sft if sft[i]["correct"] != base[i]["correct"]
    }
    for flip in flips:
        assert flip.change == ("won" if base[flip.id]["correct"] else "lost")
        assert flip.first.response == sft[flip.id]["response"]
        assert flip.other.response == base[flip.id]["response"]
    assert comparison.models["base"]["gain_ci95"][1] < 0
    assert pickle.loads(pickle.dumps(comparison)) == comparison


def test_it_changes_only_the_sample_cache_and_needs_no_lock(finished, capfd):
    workspace = Workspace(finished.root)
    shutil.rmtree(workspace.scratch())
    (workspace.state / "file_hashes.json").unlink(missing_ok=True)
    shutil.rmtree(workspace.samples)
    with _opened(workspace.state / "run.lock") as lock:
        assert _take(lock)
        before = tree(finished.root)
        compare_models(workspace, ["sft", "models/teacher"])
    assert tree(finished.root) == before
    assert any(workspace.samples.iterdir())
    assert capfd.readouterr().out == ""


def test_the_command_prints_a_verdict_for_each_model_or_json(finished, monkeypatch, capfd):
    monkeypatch.chdir(finished.root)
    compare(["sft", "prefer", "base"])
    text = capfd.readouterr().out
    assert "dev problems" in text
    assert "between prefer and sft cannot be told from noise. Problems won: 0, lost: 0." in text
    assert "base is worse than sft, by more than noise." in text
    assert text.count("\n  lost  ") == 2

    compare(["base", "sft"], "test", as_json=True)
    printed = json.loads(capfd.readouterr().out)
    assert printed["models"] == {name: finished.metrics()[name] for name in ("base", "sft")}
    assert (printed["split"], list(printed["flipped"])) == ("test", ["sft"])


def test_models_are_timed_only_when_asked_and_never_from_the_cache(finished, monkeypatch, capfd):
    monkeypatch.chdir(finished.root)
    asked, generate = [], TorchEngine.generate

    def noting(engine, requests, sampling):
        asked.append((engine, len(requests), sampling.max_tokens))
        return generate(engine, requests, sampling)

    monkeypatch.setattr(TorchEngine, "generate", noting)
    assert "timing" not in compare_models(Workspace(finished.root), ["base", "sft"]).as_json()
    assert not asked

    compare(["base", "sft"], speed=True)
    assert "A whole answer takes sft" in capfd.readouterr().out
    assert len([call for call in asked if call[1:] == (1, 24)]) == 2 * 2 * 3
    first, second, third, fourth = (engine for engine, requests, _ in asked if requests == 16)
    assert first is fourth is not second is third


@pytest.mark.parametrize("obstacle", ["memory", "vllm"])
def test_models_that_cannot_be_loaded_together_are_timed_in_turn(finished, monkeypatch, obstacle):
    alive, start = weakref.WeakSet(), policy.start_engine

    def one_at_a_time(*arguments):
        assert not alive
        alive.add(engine := start(*arguments))
        return engine

    monkeypatch.setattr(policy, "start_engine", one_at_a_time)
    if obstacle == "memory":
        monkeypatch.setattr(timing, "_BYTES_A_WEIGHT", {"cpu": 10**12})
    else:
        monkeypatch.setattr(policy, "_host", lambda: ("a machine with vLLM", None))
        monkeypatch.setattr(policy, "sampled_with", lambda *_, **__: {"engine": "vllm"})
    timed = compare_models(Workspace(finished.root), ["base", "sft"], speed=True).timing
    assert (timed["interleaved"], list(timed["models"])) == (False, ["base", "sft"])


def test_timing_is_refused_on_a_cluster(new):
    workspace = Workspace(new.root)
    workspace.params.write_text(edited(workspace.params, ["runtime.ray_address=127.0.0.1:1"]))
    with pytest.raises(InputError, match="Leave out --speed"):
        compare_models(workspace, ["base", "sft"], speed=True)


def test_a_served_model_gets_the_measures_that_an_endpoint_can_give(
    finished, server, monkeypatch, capfd
):
    sums = read_problems(Workspace(finished.root).split("dev"))[:6]
    answers = {problem.question: problem.answer for problem in sums}
    labelled = [replace(problem, extra={LABELLED_BY: "a teacher"}) for problem in sums[4:]]
    url = f"runtime.endpoint.url={server.url}"
    workspace = with_dev(finished, [*sums[:4], *labelled, *demonstrations()], url)
    server.script = lambda asked: asked.complete(f"\\boxed{{{answers[asked.question]}}}")

    comparison = compare_models(workspace, ["served:big", "base"])
    served, base = comparison.models.values()
    assert (served["n"], served["accuracy"], served["bytes"]) == (4, 1, None)
    assert served["model_labelled"]["agreement"] == 1
    assert "demonstrations" not in served
    assert (base["demonstrations"]["n"], base["demonstrations"]["gain_ci95"]) == (5, None)
    assert base["model_labelled"]["gain_ci95"]
    (warning,) = comparison.warnings
    assert warning.startswith("served:big gets no loss on demonstrations")

    monkeypatch.chdir(finished.root)
    compare(["base", "served:big", "sft"])
    text = capfd.readouterr().out
    assert "Agreement with the teacher on 2 model-labelled dev problems" in text
    assert "Loss per byte on 5 dev demonstrations" in text
    assert len(server.exchanges) == 6

    with_dev(finished, demonstrations())
    with pytest.raises(InputError, match="holds only demonstrations"):
        compare_models(workspace, ["served:big"])
    low, high = compare_models(workspace, ["base", "sft"]).models["sft"]["gain_ci95"]
    assert low < high


def test_a_models_text_cannot_command_the_terminal(new, server, monkeypatch, capfd):
    with_dev(
        new, [Problem("\x1b[2JWhich?", "yes", grader="exact")], f"runtime.endpoint.url={server.url}"
    )
    replies = {"right": "\\boxed{yes}", "wrong": "\\boxed{\x1b[31mno}"}
    server.script = lambda asked: asked.complete(replies[asked.body["model"]])
    monkeypatch.chdir(new.root)
    compare(["served:right", "served:wrong"])
    text = capfd.readouterr().out
    assert "\x1b" not in text
    assert "\\x1b[2JWhich?" in text
    assert "\\x1b[31mno" in text


def test_a_model_is_graded_in_the_form_that_it_was_taught(finished):
    workspace = Workspace(finished.root)
    taught = compare_models(workspace, ["sft"]).models["sft"]
    form = "Answer: {answer}"
    sums = [
        replace(p, extra={ANSWER_FORMATS: [form]}) for p in read_problems(workspace.split("dev"))
    ]
    with_dev(finished, sums, f"prompt.answer='{form}'")
    now = compare_models(workspace, ["sft"]).models["sft"]
    assert (now["accuracy"], now["format_rate"]) == (taught["accuracy"], taught["format_rate"])


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on the PATH")
def test_a_gguf_file_scores_the_same_alone_as_beside_its_model(finished, tmp_path):
    alone = shutil.copy(finished.root / "artifacts/quantize/model/model.gguf", tmp_path)
    workspace = Workspace(finished.root)
    beside = compare_models(workspace, ["artifacts/quantize/model/model.gguf"]).models
    shutil.rmtree(workspace.samples)
    assert list(compare_models(workspace, [alone]).models.values()) == list(beside.values())


def test_bad_arguments_are_refused_before_any_model_is_asked(new):
    workspace = Workspace(new.root)

    def refused(error, *arguments):
        with pytest.raises(InputError, match=error):
            compare_models(workspace, *arguments)

    refused("`nightschool run curate`", ["base"])
    with_dev(new, [])
    refused("The dev split is empty", ["base"])
    with_dev(new, [Problem("1 + 2 + 3", "6")])
    refused("not on gate", ["base"], "gate")
    refused("base is named twice", ["base", "base"])
    refused("Name the models", [])
    refused("Name the models", "base")
    refused("Did you mean sft", ["base", "stf"])
    assert not workspace.samples.exists()
