"""Tiny vision-language models through the stages, and what they make in plain transformers."""

import base64
import json
import shutil
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
import torch
import yaml
from transformers import AutoModelForImageTextToText

from nightschool.config.settings import Settings, read_settings
from nightschool.core.console import tally
from nightschool.core.errors import InputError
from nightschool.core.records import read_manifest
from nightschool.data.tables import read_problems
from nightschool.examples import bar_charts
from nightschool.flows.ask import ask_file, ask_question
from nightschool.flows.checks.models import check_models
from nightschool.flows.dvc.template import template_folder
from nightschool.flows.garbage import _old_images
from nightschool.flows.serve import serving
from nightschool.models.base_model import reads_images
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint, stage_checkpoint
from nightschool.models.io import load_model
from nightschool.pins.pins import current_pins
from nightschool.rollouts.held_out_loss import held_out_losses
from nightschool.stages import pin
from nightschool.stages.process import run_stage

from .tiny import plain_answers, plain_inputs

RECIPE = yaml.safe_load((Path(__file__).parents[2] / "recipes/vision.yaml").read_text())
UP_TO_SFT = ("ingest", "curate", "difficulty", "synthesize", "sft")
LATER = ("prefer", "select", "scorer", "rl", "merge", "distill", "quantize")
SMALL = {
    "sft": {"learning_rate": 0.01, "epochs": 16},
    "rl": {"steps": 2, "learning_rate": 1e-3, "routes": ["easy", "learnable", "hard"]},
    "distill": {"prune": 0.3, "learning_rate": 1e-3},
    "evaluate": {"max_tokens": 8},
}


@pytest.fixture
def run(here, vlm, monkeypatch):
    """Runs stages under the vision recipe's settings, with these changes to its sections."""
    monkeypatch.chdir(here.root)
    monkeypatch.setattr(bar_charts, "FILES", {"train": 12, "dev": 2, "gate": 2, "test": 3})
    bar_charts.write_bar_charts(here.root / "data/raw")
    shutil.copy(template_folder() / "dvc.yaml", here.root)
    sections = RECIPE | {key: RECIPE[key] | own for key, own in SMALL.items()}
    sections["model"] = {"name": vlm.location, "image_size": 64}

    def run(*stages, **changes):
        sections.update({key: sections.get(key, {}) | own for key, own in changes.items()})
        here.params.write_text(yaml.safe_dump(sections))
        pin.run(here)
        for stage in stages:
            run_stage(here, stage, read_settings(here.params).runtime)

    return run


def assert_plain_transformers_agrees(here, stage):
    saved, (problem, *_) = stage_checkpoint(here, stage), read_problems(here.split("test"))
    plain = AutoModelForImageTextToText.from_pretrained(saved.location, dtype=torch.float32)
    theirs = plain(**plain_inputs(saved.location, problem.messages, here.images)).logits
    prompt = ChatFormat.load(saved, "").prompt(problem.messages)
    ours = load_model(saved)(torch.tensor([prompt])).logits
    assert (ours - theirs).abs().max() < 0.02 * theirs.std()


@pytest.mark.slow
def test_every_stage_takes_images_and_the_tower_reads_each_once(here, run):
    before = tally["images read"]
    run(*UP_TO_SFT, *LATER, prefer={"enabled": True, "max_tokens": 8, "samples": 8})
    models = ("base", "sft", "prefer", "rl", "merge", "distill", "quantize")
    run(*(f"evaluate@{model}" for model in models), "search", "report")
    assert tally["images read"] - before == 12 + 2 + 3
    losses = [step["loss"] for step in read_manifest(here.artifacts("sft"))["history"]]
    assert losses[-1] < losses[0] / 3
    for stage in ("sft", "distill", "quantize"):
        assert_plain_transformers_agrees(here, stage)
    assert stage_checkpoint(here, "quantize").text_config()["num_hidden_layers"] == 2
    assert (
        '<img class="thumbnail" src="data:image/jpeg' in (here.reports / "report.html").read_text()
    )
    assert "pipeline_tag: image-text" in (here.artifacts("report") / "README.md").read_text()
    assert _old_images(here) == []


@pytest.mark.acceptance
@pytest.mark.parametrize(
    "changes",
    [
        {name: {"lora": {"rank": 4}} for name in ("sft", "prefer", "rl")},
        {"distill": {"method": "on_policy", "max_tokens": 8}, "quantize": {"method": "gptq"}},
        {"distill": {"method": "text", "max_tokens": 8}, "quantize": {"scheme": "W8A8"}},
        {"distill": {"prune_width": 0.5}, "quantize": {"scheme": "W4A16", "method": "awq"}},
        {"runtime": {"training": {"processes": 2, "sharding": "fsdp"}}},
    ],
    ids=str,
)
def test_other_methods(here, run, changes):
    run(prefer={"enabled": True, "max_tokens": 8, "samples": 8})
    run(*UP_TO_SFT, *LATER, "evaluate@quantize", **changes)
    assert_plain_transformers_agrees(here, "distill")


def test_sfts_first_loss_is_that_of_plain_transformers(here, run, tmp_path):
    once = {"epochs": 1, "batch_size": 36}
    run(*UP_TO_SFT, sft=once, difficulty={"enabled": False}, synthesize={"enabled": False})
    base = stage_checkpoint(here, "base")
    plain, chat = (
        AutoModelForImageTextToText.from_pretrained(base.location),
        ChatFormat.load(base, ""),
    )
    losses = []
    for problem in read_problems(here.split("train")):
        inputs = dict(plain_inputs(here.model("sft"), problem.messages, here.images))
        reply = torch.tensor([chat.completion(problem.answer)])
        for name, more in {"input_ids": reply, "mm_token_type_ids": 0 * reply}.items():
            inputs |= {name: torch.cat([inputs[name], more], 1)} if name in inputs else {}
        logits = plain(**inputs | {"attention_mask": None}).logits[0, -reply.size(1) - 1 : -1]
        losses.append(torch.nn.functional.cross_entropy(logits, reply[0], reduction="none"))
    (first,) = read_manifest(here.artifacts("sft"))["history"]
    assert first["loss"] == pytest.approx(torch.cat(losses).mean().item(), rel=1e-3)


def test_sft_can_train_the_tower_and_resumes(here, run, vlm, monkeypatch):
    def tower(stage):
        return load_model(stage_checkpoint(here, stage)).get_input_embeddings().tower.weights

    def killed(self, args, state, *_, **__):
        if state.global_step == 3:
            raise KeyboardInterrupt

    sft = {"train_tower": True, "epochs": 1, "learning_rate": 1e-3, "dev_every": 2, "keep": "last"}
    run(*UP_TO_SFT, sft=sft, difficulty={"enabled": False}, runtime={"checkpoint_minutes": 0})
    before, whole = tower("base"), tower("sft")
    assert sum(not whole[name].equal(before[name]) for name in before) > 0.8 * len(before)
    assert_plain_transformers_agrees(here, "sft")

    shutil.rmtree(here.artifacts("sft"))
    shutil.rmtree(here.state / "checkpoints", ignore_errors=True)
    with monkeypatch.context() as patch:
        patch.setattr("nightschool.training.trainer.loop._Watch.on_step_begin", killed)
        with pytest.raises(KeyboardInterrupt):
            run("sft")
    assert [*here.state.rglob("checkpoint-*")]
    run("sft")
    assert all(weight.allclose(whole[name], atol=1e-5) for name, weight in tower("sft").items())


def test_a_changed_image_makes_ingest_stale(here, run):
    run()
    before = current_pins(here, read_settings(here.params))
    charts = here.root / "data/raw/charts"
    shutil.copy(charts / "test-0.png", charts / "train-0.png")
    after = current_pins(here, read_settings(here.params))
    assert [path for path in after if after[path] != before[path]] == [here.pin("ingest")]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"quantize": {"gguf": "Q8_0"}}, "mmproj"),
        ({"rl": {"asynchronous": {}}}, "rl.asynchronous=null"),
        ({"sft": {"train_tower": True, "lora": {}}}, "needs sft.lora=null"),
        ({"scorer": {"enabled": True}}, "scorer.enabled=false"),
        ({"distill": {"vocabulary": 100}}, "cannot be trimmed"),
        ({"synthesize": {"teacher": "text"}}, "text reads only text. Change synthesize.teacher"),
    ],
)
def test_what_cannot_work_is_refused_before_any_sampling(here, run, tiny, changes, said):
    shutil.copytree(tiny.location, here.root / "text")
    run("ingest", **changes)
    with pytest.raises(InputError, match=said):
        check_models(here, read_settings(here.params))


def test_a_model_that_could_not_be_read_is_not_remembered_as_text_only(here, run, monkeypatch):
    def unreachable(_):
        raise InputError("offline")

    run()
    (here.state / "vision.json").unlink()
    with monkeypatch.context() as offline:
        offline.setattr(Checkpoint, "config", unreachable)
        assert not reads_images(here, read_settings(here.params))
    assert reads_images(here, read_settings(here.params))


def test_a_demonstration_with_an_image_has_a_loss_under_any_checkpoint(here, vlm, pictured):
    shown = [replace(each, answer="Red.", grader="none") for each in pictured[:2]]
    settings = Settings()
    one, other = held_out_losses(
        here, replace(vlm, images=None), settings.prompt, settings.runtime, shown
    )
    assert one != other


def test_ask_and_serve_take_images(here, run, vlm, monkeypatch):
    run("ingest", "curate", model={"image_size": None})
    problem, *_ = read_problems(here.split("test"))
    (tokens,) = plain_answers(vlm.location, [problem.messages], here.images, 8)
    expected = ChatFormat.load(vlm, "").response(tokens)
    file = shutil.copy(here.images.path(problem.images[0]), here.root / "photo")
    assert ask_question(here, problem.question, "base", images=["photo"]).response == expected
    answers = ask_file(here, "data/raw/test.jsonl", "base")
    assert (problem.question, expected) in [(each.question, each.response) for each in answers]
    with pytest.raises(InputError, match="is damaged, or is not PNG"):
        ask_question(here, "?", "base", images=["params.yaml"])

    monkeypatch.setattr("nightschool.serving.images.MOST_IMAGES", 1)
    with serving(here, "base", port=0, cwd=here.root) as address:

        def post(url):
            image = {"type": "image_url", "image_url": {"url": url}}
            content = [image, {"type": "text", "text": problem.question}]
            body = json.dumps({"messages": [{"role": "user", "content": content}]})
            headers = {"Content-Type": "application/json"}
            path = f"{address}/chat/completions"
            return httpx.post(path, content=body, headers=headers, trust_env=False, timeout=60)

        def reply(path):
            sent = post(f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}")
            return sent.json()["choices"][0]["message"]["content"]

        other = here.root / "data/raw/charts/train-0.png"
        assert reply(file) == expected != reply(other)
        assert reply(file) == expected
        refused = post(f"{address}/models")
        assert (refused.status_code, "no data URL" in refused.text) == (400, True)
