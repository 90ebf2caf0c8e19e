"""Every cell of the table in docs/models.md. The reference is always transformers' plain pass."""

import json
import re
import shutil
from functools import partial
from math import log
from pathlib import Path
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import read_settings
from nightschool.core.errors import InputError
from nightschool.data.tables import read_rows
from nightschool.flows.checks.models import check_before
from nightschool.models.chat.chat_template import Target
from nightschool.models.checkpoint import pass_on
from nightschool.models.cross_entropy import cross_entropies
from nightschool.models.int8.load import load_for_inference
from nightschool.models.io import CPU, load_model
from nightschool.training.trainer.examples import encode

from .models import FAMILIES

PAGE = Path(__file__).parents[2] / "docs/models.md"
ONE_BATCH = {"learning_rate": 0.01, "epochs": 3, "batch_size": 4}
MOST_ERROR = {"W8A16": 0.05, "W8A8": 0.08, "FP8": 0.25, "W4A16": 0.55, "W4A16_ASYM": 0.55}
"""The relative error of the logits. Unrelated models are about 1.4 apart."""

EXACTLY = """
from nightschool import Verdict

def plain(problem, response, lenient=False):
    return Verdict(float(response == {answers!r}[problem.question]), response, "")
"""


def logits(model, w):
    rows = [encode(trace, w.chat)["input_ids"] for trace in w.traces]
    return torch.cat([model(torch.tensor([row]), use_cache=False).logits[0] for row in rows])


def error(model, reference, w):
    expected = logits(reference, w)
    return ((logits(model, w) - expected).norm() / expected.norm()).item()


def trace_loss(model, w):
    labels = [label for t in w.traces for label in (*encode(t, w.chat)["labels"][1:], -100)]
    return cross_entropy(logits(model, w), torch.tensor(labels)).item()


def router_loss(w):
    """What a mixture adds to each loss when its experts are used about evenly."""
    return 0.001 * w.family.config.get("num_experts_per_tok", 0)


def pass_rate(model, w):
    """The exact probability that a sample's first token satisfies the grader."""
    texts = [w.chat.response([token]) for token in range(len(w.chat.tokenizer))]
    right = [token for token, text in enumerate(texts) if text and text[0].isascii()]
    prompts = [torch.tensor([w.chat.prompt(each.question)]) for each in w.problems]
    return fmean(model(each).logits[0, -1].softmax(0)[right].sum().item() for each in prompts)


def greedy(model, w, question, count):
    prompt, reply = w.chat.prompt(question), []
    while len(reply) < count and not set(reply) & set(w.chat.stop_tokens):
        tokens = torch.tensor([[*prompt, *reply]])
        reply.append(model(tokens, use_cache=False).logits[0, -1].argmax().item())
    return w.chat.response(reply)


def assert_stored_in_bf16(w, stage):
    (file,) = w.checkpoint(stage).weights()
    assert {tensor.dtype for tensor in load_file(file).values()} == {torch.bfloat16}
    assert not w.checkpoint(stage).config().keys() & {"text_config", "quantization_config"}


def sample(w):
    w.run("difficulty", samples=64, max_tokens=1, temperature=1.0)
    rows = read_rows(w.workspace.artifacts("difficulty") / "difficulty.parquet")
    measured = fmean(row["pass_rate"] for row in rows)
    assert measured == pytest.approx(pass_rate(w.published(), w), abs=0.1)


def evaluate(w, stage="base"):
    w.run(
        f"evaluate@{stage}", None if stage == "base" else {stage: {}}, max_tokens=10, speed_trials=0
    )
    rows = read_rows(w.workspace.artifacts(f"evaluate@{stage}") / "answers.parquet")
    model = w.published() if stage == "base" else load_for_inference(w.checkpoint(stage), CPU)
    expected = {each.id: greedy(model, w, each.question, 10) for each in w.problems}
    assert {row["id"]: row["response"] for row in rows} == expected


def sft(w, **settings):
    """The first loss shows that rows which share a pass do not see one another."""
    history = w.run("sft", **ONE_BATCH, **settings)["history"]
    before = trace_loss(w.published(), w)
    assert history[0]["loss"] == pytest.approx(before + router_loss(w), abs=5e-4)
    assert trace_loss(w.saved("sft"), w) < before - 0.2
    assert_stored_in_bf16(w, "sft")


def dpo(w):
    def margin(model):
        losses = []
        for reply in ("No, never", "Yes"):
            w.traces = [trace | {"response": reply} for trace in w.traces]
            losses.append(trace_loss(model, w))
        return losses[0] - losses[1]

    pairs = [{"prompt": f"{n}?" * n, "chosen": "Yes", "rejected": "No, never"} for n in (1, 2, 9)]
    (w.root / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    history = w.run("prefer", pairs="pairs.jsonl", **ONE_BATCH)["history"]
    assert history[0]["loss"] == pytest.approx(log(2) + router_loss(w), abs=5e-4)
    assert history[-1]["loss"] < 0.6
    assert margin(w.saved("prefer")) > margin(w.published()) + 0.2


def rl(w, steps=5, **settings):
    """A random model never ends its turn, so the grader's verdict comes as an added reward."""
    w.run("difficulty", samples=16, max_tokens=1, temperature=1.0)
    step = {"problems_per_step": 4, "rollouts": 16, "max_tokens": 2, "format_reward": 0.0}
    step["rewards"] = {"plain": {"function": "graders.py:reward"}}
    w.run("rl", method="dr_grpo", steps=steps, learning_rate=0.01, dev_every=0, **step, **settings)
    assert pass_rate(w.saved("rl"), w) > pass_rate(w.published(), w) + 0.05
    assert_stored_in_bf16(w, "rl")


def merge(w, method="linear", most_error=0.02):
    """All the weight is on the base model, and only its answers are right."""
    w.run("sft", **ONE_BATCH)
    pass_on(w.workspace, "rl", w.checkpoint("sft"))
    answers = {each.question: greedy(w.published(), w, each.question, 4) for each in w.problems}
    (w.root / "graders.py").write_text(EXACTLY.format(answers=answers), encoding="utf-8")
    options = {"partner": "base", "weights": [0.0], "density": 1.0, "max_tokens": 4}
    assert w.run("merge", method=method, **options)["chosen"].startswith(method)
    assert error(w.saved("rl"), w.published(), w) > 0.2
    assert error(w.saved("merge"), w.published(), w) < most_error
    assert_stored_in_bf16(w, "merge")


def distill(w, method="logits"):
    manifest = w.run("distill", method=method, prune=0.3, max_tokens=4, **ONE_BATCH)
    student = w.saved("distill")
    layers = w.base.text_config()["num_hidden_layers"]
    assert student.config.num_hidden_layers == len(student.model.layers) == layers - 1
    if method == "logits":
        assert manifest["history"][-1]["loss"] < manifest["history"][0]["loss"]
    evaluate(w, "distill")


def quantize(w, method, schemes=("W4A16", "W8A8")):
    for scheme in schemes:
        w.run("quantize", method=method, scheme=scheme, samples=2)
        ours = load_model(w.checkpoint("quantize"))
        assert 0 < error(ours, w.published(), w) < MOST_ERROR[scheme]
        as_run = load_for_inference(w.checkpoint("quantize"), CPU)
        assert error(as_run, w.published(), w) < MOST_ERROR[scheme]
        assert w.checkpoint("quantize").size() < 0.85 * w.base.size()
        if "num_experts" in w.family.config and scheme in ("W8A8", "W4A16_ASYM"):
            with pytest.raises(RuntimeError, match="conversion of the weights"):
                w.saved("quantize")
        else:
            assert error(w.saved("quantize"), ours, w) < 0.01
    if method == "rtn":
        evaluate(w, "quantize")


def gguf(w):
    w.run("quantize", method="rtn", gguf="Q8_0")
    file = w.workspace.model("quantize") / "model.gguf"
    rows = [tuple(encode(trace, w.chat)["input_ids"]) for trace in w.traces]
    targets = [Target(row, (True,) * len(row)) for row in rows]
    losses = partial(cross_entropies, w.base, targets, RuntimeSettings(device="cpu"))
    assert [nats for nats, _ in losses(file)] == pytest.approx([n for n, _ in losses()], rel=0.003)


COLUMNS = {
    "Sample": sample,
    "SFT": sft,
    "LoRA": partial(sft, lora={"rank": 8, "alpha": 16}),
    "DPO": dpo,
    "RL": rl,
    "Merge": merge,
    "Prune and distill": distill,
    "RTN": partial(quantize, method="rtn"),
    "GPTQ": partial(quantize, method="gptq"),
    "AWQ": partial(quantize, method="awq"),
    "GGUF": gguf,
    "Evaluate": evaluate,
}

OTHER_METHODS = {
    "RL with LoRA": partial(rl, steps=15, lora={"rank": 8, "alpha": 16}),
    **{each: partial(merge, method=each) for each in ("slerp", "ties", "dare_ties")},
    **{each: partial(distill, method=each) for each in ("text", "on_policy")},
    **{
        each: partial(quantize, method=each, schemes=("W8A16", "W4A16_ASYM", "FP8"))
        for each in ("rtn", "gptq", "awq")
    },
}


def documented():
    """The page's first table, as each family's cell in each column."""
    table = re.search(r"(^\|.*\n)+", PAGE.read_text(encoding="utf-8"), re.M)[0]
    header, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines())
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def test_the_table_has_the_families_and_the_stages_that_are_tested():
    assert {name: list(cells) for name, cells in documented().items()} == {
        name: list(COLUMNS) for name in FAMILIES
    }


@pytest.mark.slow
@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_stage_works_or_is_refused_as_the_table_says(family, column, workspace_of):
    w, cell = workspace_of(family), documented()[family][column]
    assert cell in ("yes", "refused")
    if cell == "yes":
        COLUMNS[column](w)
    else:
        with pytest.raises(InputError, match=r"Set \w+\.\w+=") as refusal:
            COLUMNS[column](w)
        assert "check_before" in [entry.name for entry in refusal.traceback]


@pytest.mark.acceptance
@pytest.mark.parametrize("method", OTHER_METHODS)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_other_methods_work_too(family, method, workspace_of):
    OTHER_METHODS[method](workspace_of(family))


@pytest.mark.parametrize(
    ("family", "scheme", "lora"),
    [
        ("Llama 3", "W8A8", None),
        pytest.param("Llama 3", "W4A16", {"rank": 8, "alpha": 16}, marks=pytest.mark.slow),
        pytest.param("Qwen3 MoE", "W4A16_ASYM", None, marks=pytest.mark.slow),
    ],
)
def test_training_from_a_quantized_release_warns_and_saves_a_plain_model(
    family, scheme, lora, workspace_of, capfd
):
    w = workspace_of(family)
    w.run("quantize", method="rtn", scheme=scheme)
    shutil.copytree(w.workspace.model("quantize"), w.root / "release")
    rounded = load_model(w.checkpoint("quantize")).train()
    capfd.readouterr()

    history = w.run("sft", {"model": {"name": "release"}}, lora=lora, **ONE_BATCH)["history"]
    check_before("sft", w.workspace, read_settings(w.workspace.params))
    assert "".join(capfd.readouterr()).count("release is quantized, so sft starts from") == 1
    before = trace_loss(rounded, w)
    assert history[0]["loss"] == pytest.approx(before + router_loss(w), abs=5e-4)
    assert trace_loss(w.saved("sft"), w) < before - 0.2
    assert_stored_in_bf16(w, "sft")
    assert w.checkpoint("sft").size() == pytest.approx(w.base.size(), rel=0.01)
