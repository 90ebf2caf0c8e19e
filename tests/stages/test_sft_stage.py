"""The sft stage with dev checks and another chat template, from the settings to its outputs."""

import json
import shutil

import pytest

from nightschool.config.editing import edited
from nightschool.config.settings import read_settings
from nightschool.core.errors import InputError
from nightschool.core.records import read_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.tables import PROBLEMS, TRACES, problem_row, trace_row, write_rows
from nightschool.evaluation.evaluate import answering, evaluate_policy
from nightschool.examples.sums import digit_sums
from nightschool.flows.checks.models import check_models
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.rollouts.policy import open_policy
from nightschool.stages import pin
from nightschool.stages.process import run_stage

SUMS = sorted(digit_sums(pretraining=False), key=lambda problem: problem.id)
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}"
    "{% if m.role == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


@pytest.fixture
def workspace(smoke, tmp_path):
    workspace = Workspace(shutil.copytree(smoke, tmp_path / "workspace"))
    workspace.output("curate"), workspace.output("synthesize")
    for split, rows in (("train", SUMS[:40]), ("dev", SUMS[-32:])):
        write_rows(workspace.split(split), map(problem_row, rows), PROBLEMS)
    write_rows(workspace.traces, (trace_row(p, p.solution, "solution") for p in SUMS[:40]), TRACES)
    return workspace


def change(workspace, *changes):
    workspace.params.write_text(edited(workspace.params, changes))
    pin.run(workspace)
    return read_settings(workspace.params)


def prompt_of(workspace, settings, model):
    with open_policy(workspace, model, settings.prompt, settings.runtime) as policy:
        chat = policy.renderer.chat
        return chat.tokenizer.decode(list(chat.prompt("1 + 2")))


def test_the_kept_steps_accuracy_is_what_evaluation_finds(workspace, graders):
    settings = change(workspace, "sft.dev_every=2", "sft.batch_size=8")
    run_stage(workspace, "sft", settings.runtime)

    manifest = read_manifest(workspace.output("sft"))
    found = {s["step"]: s["dev_accuracy"] for s in manifest["history"] if "dev_loss" in s}
    assert list(found) == [2, 4, 5]
    with open_policy(workspace, "sft", settings.prompt, settings.runtime) as policy:
        rollouts = answering(policy, graders, settings.evaluate, 0)
        right = sum(each["correct"] for each in evaluate_policy(rollouts, SUMS[-32:], "dev"))
    assert 0 < right / 32 == found[manifest["kept_step"]] == max(found.values())


def test_another_template_is_the_base_models_and_is_saved(workspace, capsys):
    own = prompt_of(workspace, change(workspace), "base")
    (workspace.root / "chat.jinja").write_text(TEMPLATE, encoding="utf-8-sig")
    settings = change(workspace, "prompt.chat_template=chat.jinja")
    run_stage(workspace, "sft", settings.runtime)

    assert "warning" not in capsys.readouterr().err
    assert (workspace.model("sft") / "chat_template.jinja").read_text() == TEMPLATE
    assert prompt_of(workspace, settings, "base") == "[user]1 + 2[assistant]" != own
    assert prompt_of(workspace, settings, "sft") == "[user]1 + 2[assistant]"
    assert prompt_of(workspace, settings, "models/teacher") == own

    (workspace.root / "chat.jinja").write_text("<|new|>" + TEMPLATE)
    settings = change(workspace, "sft.enabled=false")
    run_stage(workspace, "sft", settings.runtime)
    for model in ("base", "sft"):
        assert prompt_of(workspace, settings, model) == "<|new|>[user]1 + 2[assistant]"
    run_stage(workspace, "sft", change(workspace, "sft.enabled=true").runtime)
    assert "writes <|new|>, for which the model has no token" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("chat_template.jinja", TEMPLATE),
        ("tokenizer_config.json", json.dumps({"chat_template": TEMPLATE})),
        (
            "tokenizer_config.json",
            json.dumps({"chat_template": [{"name": "default", "template": TEMPLATE}]}),
        ),
    ],
    ids=["file", "config", "named"],
)
def test_a_template_is_taken_from_another_model(file, text, workspace):
    (other := workspace.root / "other").mkdir()
    (other / "config.json").write_text("{}")
    (other / file).write_text(text)
    change(workspace, "prompt.chat_template=other")
    chat = ChatFormat.load(stage_checkpoint(workspace, "base"), "")
    assert chat.tokenizer.chat_template == TEMPLATE


@pytest.mark.parametrize(
    ("setting", "text", "message"),
    [
        ("prompt.chat_template=lost.jinja", "", "names lost.jinja, which cannot be read"),
        ("prompt.chat_template=params.yaml", "", "must name a .jinja file or a model"),
        ("prompt.chat_template=chat.jinja", "\n", "holds no chat template"),
        ("prompt.chat_template=chat.jinja", "{% for %}", "cannot render a question"),
        ("rl.lora={targets: [query]}", "", "rl.lora does not suit .* names query"),
    ],
)
def test_a_mistake_is_found_before_any_stage(setting, text, message, workspace):
    (workspace.root / "chat.jinja").write_text(text)
    with pytest.raises(InputError, match=message):
        check_models(workspace, change(workspace, setting))
