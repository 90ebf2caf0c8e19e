"""merge, distill and quantize called directly, and what is refused before any of them runs."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

from nightschool.compression.selection import DevEvaluation, Trial
from nightschool.config.editing import edited
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import read_settings
from nightschool.core.console import tally
from nightschool.core.errors import InputError
from nightschool.core.records import read_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.tables import PROBLEMS, TRACES, problem_row, write_rows
from nightschool.examples.sums import digit_sum
from nightschool.flows.checks.models import check_models
from nightschool.models.checkpoint import named_checkpoint, pass_on, stage_checkpoint
from nightschool.models.io import load_model
from nightschool.pins.pins import current_pins
from nightschool.stages import pin
from nightschool.stages.process import run_stage

SUMS = [digit_sum(a, b, 3) for a in range(5) for b in range(6)]
ONE_MERGE = ("merge.method=linear", "merge.partner=sft", "merge.weights=[0.5]")
ONE_SCHEME = ("quantize.scheme=W8A8", "quantize.method=rtn", "quantize.gguf=null")

needs_llama = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")


@pytest.fixture
def workspace(smoke, tmp_path):
    """The teacher stands for every model from rl on, and the base for those before."""
    workspace = Workspace(shutil.copytree(smoke, tmp_path / "w"))
    workspace.output("curate"), workspace.output("synthesize")
    for split in ("train", "dev"):
        write_rows(workspace.split(split), map(problem_row, SUMS), PROBLEMS)
    traces = [{"id": p.id, "question": p.question, "response": p.solution} for p in SUMS[:10]]
    write_rows(workspace.traces, traces, TRACES)
    for stage in ("sft", "prefer", "rl", "merge", "distill"):
        model = "models/base" if stage in ("sft", "prefer") else "models/teacher"
        pass_on(workspace, stage, named_checkpoint(workspace, model))
    change(workspace, *ONE_MERGE, *ONE_SCHEME, "distill.method=logits", "distill.max_tokens=24")
    return workspace


def change(workspace, *changes):
    workspace.params.write_text(edited(workspace.params, changes))
    return read_settings(workspace.params)


def run(workspace, stage, *changes):
    change(workspace, *changes)
    pin.run(workspace)
    run_stage(workspace, stage, RuntimeSettings())
    return read_manifest(workspace.artifacts(stage))


def by_name(candidates):
    return {candidate["name"]: candidate for candidate in candidates}


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_the_unmerged_policy_is_passed_on_when_no_merge_is_as_good(workspace):
    manifest = run(workspace, "merge", "merge.weights=[0.0, 1.0]", "merge.margin=0.0")
    assert list(by_name(manifest["candidates"])) == ["unmerged", "linear 0.0 with sft"]
    assert manifest["chosen"] == "unmerged"
    assert stage_checkpoint(workspace, "merge") == stage_checkpoint(workspace, "rl")


def test_an_outside_model_is_merged_in_and_pinned(workspace):
    pass_on(workspace, "rl", stage_checkpoint(workspace, "sft"))
    changes = "merge.partner=[sft, models/teacher]", "merge.weights=[0.1]", "merge.margin=0.0"
    manifest = run(workspace, "merge", *changes)
    assert manifest["chosen"] == "linear 0.1 with models/teacher"
    assert list(by_name(manifest["candidates"])) == ["unmerged", manifest["chosen"]]
    assert (workspace.model("merge") / "chat_template.jinja").exists()
    outsider = named_checkpoint(workspace, "models/teacher")
    assert list(manifest["pin"]["inputs"].values()) == [outsider.content]


@pytest.mark.parametrize(
    ("scores", "weight"), [((0.5, 0.6, 0.4, 0.4), 0.2), ((0.5, 0.6, 0.68, 0.75), 0.4)]
)
def test_only_the_leading_merge_stays_on_disk_and_the_chosen_one_is_saved(
    scores, weight, workspace, monkeypatch
):
    """In the second case the last candidate puts the first, which had led, outside the margin."""
    trials, stored = iter(zip(scores, (9, 1, 2, 3), strict=True)), []

    def evaluate(_, name, model):
        stored.append(len(list(workspace.scratch().rglob("*.safetensors"))))
        return Trial(name, *next(trials), bytes=0)

    monkeypatch.setattr(DevEvaluation, "evaluate", evaluate)
    manifest = run(workspace, "merge", "merge.weights=[0.2, 0.4, 0.6]", "merge.margin=0.1")
    assert (manifest["chosen"], stored) == (f"linear {weight} with sft", [0, 1, 2, 2])
    policy, partner, merged = (
        load_model(stage_checkpoint(workspace, name)).lm_head.weight
        for name in ("rl", "sft", "merge")
    )
    assert merged.allclose(weight * policy + (1 - weight) * partner, atol=1e-6)


def test_with_nothing_to_merge_nothing_is_sampled(workspace):
    before = tally.total()
    assert run(workspace, "merge", "merge.weights=[1.0]")["chosen"] == "unmerged"
    assert tally.total() == before
    assert stage_checkpoint(workspace, "merge") == stage_checkpoint(workspace, "rl")


@pytest.mark.parametrize("method", ["logits", "text", "on_policy"])
@pytest.mark.parametrize(("student", "layers"), [("models/base", 3), ("null", 2)])
def test_each_method_teaches_a_named_or_a_pruned_student(method, student, layers, workspace):
    changes = f"distill.method={method}", f"distill.student={student}", "distill.epochs=0.5"
    assert run(workspace, "distill", *changes)["counts"]["layers"] == layers
    assert stage_checkpoint(workspace, "distill").content not in (
        stage_checkpoint(workspace, name).content for name in ("base", "merge")
    )


@pytest.mark.parametrize("method", ["text", "on_policy"])
def test_a_method_that_samples_needs_no_traces(method, workspace):
    write_rows(workspace.traces, [], TRACES)
    assert run(workspace, "distill", f"distill.method={method}", "distill.epochs=0.5")["dropped"]


def test_only_text_teaches_a_student_with_another_tokenizer(workspace):
    student = shutil.copytree(workspace.root / "models/base", workspace.root / "models/other")
    tokenizer = json.loads((student / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {"a": 65, "b": 64}
    edit_json(student / "tokenizer.json", **tokenizer)
    for method in ("logits", "on_policy"):
        settings = change(workspace, "distill.student=models/other", f"distill.method={method}")
        with pytest.raises(InputError, match=r"2 tokens differ.*distill\.method=text"):
            check_models(workspace, settings)

    check_models(workspace, change(workspace, "distill.method=text"))
    counts = run(workspace, "distill", "distill.epochs=0.5")["counts"]
    assert 20 < counts["from_teacher"] <= counts["traces"] <= len(SUMS)
    assert AutoTokenizer.from_pretrained(workspace.model("distill")).encode("ab") == [65, 64]


def test_one_scheme_and_one_gguf_type_sample_nothing(workspace):
    before = tally.total()
    manifest = run(workspace, "quantize", "quantize.gguf=Q8_0")
    assert tally.total() == before
    assert (manifest["chosen"], manifest["candidates"]) == ("W8A8 rtn", [])
    size = (workspace.model("quantize") / "model.gguf").stat().st_size
    assert (manifest["gguf"]["type"], manifest["gguf"]["bytes"]) == ("Q8_0", size)
    assert 8.5 < manifest["gguf"]["bits_per_weight"] < 8.8
    assert (workspace.model("quantize") / "Modelfile").exists()


def test_of_several_schemes_the_smallest_within_the_margin_is_saved(workspace):
    manifest = run(workspace, "quantize", "quantize.scheme=[W8A8, W4A16]", "quantize.margin=0.3")
    candidates = by_name(manifest["candidates"])
    assert list(candidates) == ["unquantized", "W8A8 rtn", "W4A16 rtn"]
    assert (manifest["chosen"], manifest["gguf"]) == ("W4A16 rtn", None)
    assert stage_checkpoint(workspace, "quantize").size() == candidates["W4A16 rtn"]["bytes"]


@needs_llama
def test_of_several_gguf_types_llama_server_finds_the_smallest_within_the_margin(workspace):
    manifest = run(workspace, "quantize", "quantize.gguf=[F16, Q4_K_M]", "quantize.margin=0.3")
    candidates = by_name(manifest["gguf_candidates"])
    assert candidates["F16"]["dev_accuracy"] == pytest.approx(
        candidates["unquantized"]["dev_accuracy"], abs=0.04
    )
    assert manifest["gguf"]["type"] == "Q4_K_M"
    assert manifest["gguf"]["bytes"] == candidates["Q4_K_M"]["bytes"]
    assert b"quantize.imatrix.entries" in (workspace.model("quantize") / "model.gguf").read_bytes()
    drawn = tally["generated"]
    assert run(workspace, "quantize") == manifest
    assert tally["generated"] == drawn


@pytest.mark.parametrize(
    ("config", "changes", "fault"),
    [
        ({"num_hidden_layers": 4}, ["merge.partner=models/teacher"], "layers is 3, and not 4"),
        ({"intermediate_size": 100}, ["quantize.scheme=[FP8, W4A16]"], "W4A16 needs groups"),
        ({"model_type": "gemma"}, ["quantize.gguf=Q8_0"], "is gemma.*quantize.gguf=null"),
        ({"rope_scaling": {"type": "dynamic"}}, ["quantize.gguf=Q8_0"], "positions by dynamic"),
        ({}, ["quantize.gguf=Q4_K_M"], "llama-quantize, which is not on the PATH"),
        ({}, ["quantize.gguf=[Q8_0, Q4_0]"], "llama-server, which is not on the PATH"),
    ],
)
def test_what_a_late_stage_would_refuse_is_refused_before_training(
    config, changes, fault, workspace, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    edit_json(workspace.root / "models/base/config.json", **config)
    check_models(workspace, change(workspace))
    with pytest.raises(InputError, match=fault):
        check_models(workspace, change(workspace, *changes))


@pytest.mark.parametrize(("gguf", "stale"), [("null", []), ("Q8_0", ["evaluate@quantize"])])
def test_installing_llama_cpp_makes_only_the_evaluation_of_a_gguf_stale(
    gguf, stale, workspace, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    settings = change(workspace, f"quantize.gguf={gguf}")
    before = current_pins(workspace, settings)
    for program in ("llama-server", "llama-quantize"):
        (tmp_path / program).touch(mode=0o755)
    after = current_pins(workspace, settings)
    assert [path.stem for path in before if before[path] != after[path]] == stale
