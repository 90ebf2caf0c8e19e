"""distill and quantize called directly, with a student that is trimmed, narrowed or rounded."""

import json
import shutil

import pytest
import torch
from tokenizers import models
from transformers import AutoModelForCausalLM, AutoTokenizer

from nightschool.compression.rounding import Rounding
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError
from nightschool.core.hashing import file_hash
from nightschool.core.records import read_manifest
from nightschool.core.workspace import IN_A_RUN
from nightschool.data.tables import TRACES, stream_rows, write_rows
from nightschool.data.training_set import TRAINED_PROBLEMS
from nightschool.flows.checks.models import check_before, check_models
from nightschool.models.checkpoint import named_checkpoint, pass_on, stage_checkpoint
from nightschool.models.io import load_model
from nightschool.models.warm_start import STUDENT, TRAINED, Start
from nightschool.pins.pins import current_pins
from nightschool.pins.start import foundation
from nightschool.stages import distill

from .test_compression_stages import change, run
from .test_compression_stages import workspace as plain_workspace  # noqa: F401

WEIGHT = "model.layers.0.mlp.up_proj.weight"
UNUSED = [(a, b) for a in "jkqx" for b in "jkqvwxyz"]


@pytest.fixture
def workspace(plain_workspace):  # noqa: F811
    """The tiny models have a token for each byte. Here the teacher gains some that no sum uses."""
    workspace, folder = plain_workspace, plain_workspace.root / "models/teacher"
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder)
    known = tokenizer.get_vocab()
    vocabulary = known | {a + b: len(known) + n for n, (a, b) in enumerate(UNUSED)}
    tokenizer.backend_tokenizer.model = models.BPE(vocabulary, UNUSED)
    model.resize_token_embeddings(len(vocabulary))
    tokenizer.save_pretrained(folder), model.save_pretrained(folder)
    pass_on(workspace, "merge", named_checkpoint(workspace, "models/teacher"))
    change(workspace, "distill.prune=0", "distill.epochs=2", "distill.learning_rate=1e-4")
    return workspace


def student_weight(workspace):
    return load_model(stage_checkpoint(workspace, "distill")).get_parameter(WEIGHT).data


def is_rounded(weight):
    return torch.allclose(Rounding("Q4_0", 32, torch.float32)(weight), weight, rtol=1e-3)


@pytest.mark.parametrize("method", ["logits", "text", "on_policy"])
def test_each_method_teaches_a_trimmed_narrowed_and_rounded_student(workspace, method):
    cuts = "distill.vocabulary=270", "distill.prune_width=0.4", "distill.rounding=Q4_0"
    manifest = run(workspace, "distill", f"distill.method={method}", "distill.epochs=1", *cuts)
    teacher = manifest["teacher"]
    assert teacher["vocabulary"] == 262 + len(UNUSED)
    assert manifest["student"] == teacher | {
        "vocabulary": 270,
        "mlp_width": 128,
        "rounding": "Q4_0",
    }
    assert (manifest["held_out_growth"], manifest["counts"]["layers_dropped"]) == (0, 0)
    assert len(AutoTokenizer.from_pretrained(workspace.model("distill"))) == 270
    assert is_rounded(student_weight(workspace))


def test_the_loss_is_that_of_the_rounded_student(workspace):
    def first_divergence(*changes):
        return run(workspace, "distill", "distill.label_weight=0", *changes)["history"][0]["loss"]

    assert first_divergence("distill.vocabulary=262") < 1e-6
    assert not is_rounded(student_weight(workspace))
    assert first_divergence("distill.rounding=Q4_0") > 1e-5


def test_the_text_method_keeps_the_tokens_of_what_it_trains_on(workspace):
    """The teacher's own answers take the place of the traces, whose tokens are then not needed."""
    *_, last = stream_rows(workspace.traces)
    write_rows(workspace.traces, [last | {"response": "xz"}], TRACES)
    change(workspace, "distill.retries=64", "distill.temperature=1.5")
    for method, tokens in {"logits": 263, "text": 262}.items():
        manifest = run(workspace, "distill", f"distill.method={method}", "distill.vocabulary=1")
        assert manifest["student"]["vocabulary"] == tokens


def test_a_rounding_that_is_not_exported_gets_a_warning(workspace, capsys):
    for exported, is_warned in {"Q8_0": True, "Q4_0": False}.items():
        settings = change(workspace, "distill.rounding=Q4_0", f"quantize.gguf={exported}")
        check_before("distill", workspace, settings)
        assert ("quantize.gguf=Q4_0" in capsys.readouterr().err) == is_warned


def test_a_warm_student_keeps_its_vocabulary_and_goes_on_learning(workspace):
    run(workspace, "distill", "distill.vocabulary=270", "distill.rounding=Q4_0")
    before, release = student_weight(workspace), workspace.starts / "first"
    student = named_checkpoint(
        workspace, str(shutil.copytree(workspace.model("distill"), release / STUDENT))
    )
    write_rows(release / TRAINED, [], TRAINED_PROBLEMS)
    start = Start("first", file_hash(release / TRAINED), student=student.content)

    traces = [row | {"response": " ".join(["xz"] * 20)} for row in stream_rows(workspace.traces)]
    write_rows(workspace.traces, traces, TRACES)
    settings = change(workspace)
    shutil.rmtree(workspace.model("distill"))
    sections = settings.distill, settings.budget, settings.prompt
    distill.run(workspace, *sections, 0, RuntimeSettings(), start)
    manifest = read_manifest(workspace.artifacts("distill"))
    assert manifest["student"]["vocabulary"] == 270
    assert manifest["held_out_growth"] > 0.1
    after = student_weight(workspace)
    assert is_rounded(after)
    assert ((after - before).abs() > 0.1 * before.std()).float().mean() > 0.003


@pytest.mark.parametrize(
    ("size", "format", "chosen"), [("20%", "gguf", "Q4_0"), ("40%", "safetensors", "W8A16 rtn")]
)
def test_a_budget_is_met_without_reading_dev(workspace, size, format, chosen):
    workspace.split("dev").unlink()
    budget = f"budget.size={size}", f"budget.format={format}", "budget.candidates=1"
    run(workspace, "distill", *budget)
    manifest = run(workspace, "quantize")
    assert chosen == (manifest["gguf"]["type"] if format == "gguf" else manifest["chosen"])
    assert is_rounded(student_weight(workspace)) == (chosen == "Q4_0")

    allowed = int(stage_checkpoint(workspace, "base").size() * (int(size[:-1]) / 100))
    used = (workspace.model("quantize") / f"model.{format}").stat().st_size
    assert manifest["budget"] == {
        "bytes": pytest.approx(allowed, abs=1),
        "format": format,
        "used": used,
    }
    assert used <= allowed


def test_a_budget_keeps_the_best_student_on_dev_and_trains_none_twice(workspace, monkeypatch):
    monkeypatch.setenv(IN_A_RUN, "1")  # Checkpoints then outlive the stage, as they do a crash.
    manifest = run(workspace, "distill", "budget.size=15%", "budget.format=gguf")
    scores = {each["name"]: each["dev_accuracy"] for each in manifest["candidates"]}
    assert len(set(scores.values())) > 1
    assert scores[manifest["chosen"]] == max(scores.values())
    sizes = {each["name"]: each["bytes"] for each in manifest["candidates"]}
    assert stage_checkpoint(workspace, "distill").size() == sizes[manifest["chosen"]]

    monkeypatch.setattr(distill, "_train", None)
    assert run(workspace, "distill") == manifest
    assert run(workspace, "quantize")["gguf"]["type"] == "Q4_0"


@pytest.mark.parametrize(
    ("changes", "cure"),
    [
        (["budget.size=1%"], "name a smaller distill.student"),
        (["budget.size=5%", "distill.enabled=false"], "Enable distill"),
    ],
)
def test_a_budget_that_cannot_be_met_is_refused_before_training(workspace, changes, cure):
    with pytest.raises(InputError, match=cure):
        check_models(workspace, change(workspace, *changes))


def test_only_a_budget_that_compares_students_makes_distill_depend_on_dev(workspace):
    def inputs(*changes):
        pins = current_pins(workspace, change(workspace, *changes))
        return set(json.loads(pins[workspace.pin("distill")])["inputs"])

    assert inputs("budget.candidates=2") == set()
    assert inputs("budget.size=1MB") == {"what the dev split is made from"}
    assert inputs("budget.size=25%", "budget.candidates=1") == {"the base model"}


def test_a_change_of_the_students_shape_ends_a_warm_start(workspace):
    changes = ["seed=0", "distill.vocabulary=270", "distill.prune_width=0.5", "budget.size=1MB"]
    found = [
        foundation(workspace, change(workspace, each))["distill's student"] for each in changes
    ]
    assert len(set(found)) == len(changes)
