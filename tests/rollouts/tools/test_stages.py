"""A real tiny model, taught to look a letter up, goes through the real stages."""

import json
import shutil
import string
from itertools import product

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from nightschool.config.editing import edited
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import read_settings
from nightschool.config.stages.training import SftSettings
from nightschool.core.records import read_manifest
from nightschool.core.stages import STAGES
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_rows
from nightschool.examples.tiny_model import byte_tokenizer
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.io import save_model
from nightschool.pins.pins import current_pins
from nightschool.rollouts.tools.chat_template import ToolChat
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.rollouts.tools.transcript import TextTurn, transcript
from nightschool.stages import pin
from nightschool.stages.process import run_stage
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.examples import encode

pytestmark = pytest.mark.xdist_group("search")

RUNTIME = RuntimeSettings(device="cpu", micro_batch_size=16)
LETTERS = string.ascii_lowercase[:8]


def write_corpus(workspace, shift):
    lines = (f"{letter} {(n + shift) % 10}\n\n" for n, letter in enumerate(LETTERS))
    (workspace.root / "corpus.txt").write_text("".join(lines))


def run(workspace, stages, *changes):
    workspace.params.write_text(edited(workspace.params, changes))
    pin.run(workspace)
    for stage in stages:
        run_stage(workspace, stage, RUNTIME)


def teach_to_search(workspace):
    """On every result for every letter, so that it can only be right by reading the result."""
    toolbox = Toolbox.load(workspace.root, read_settings(workspace.params).prompt.tools)
    tokenizer = byte_tokenizer()
    tags = ["<search>", "</search>", "<tool_result>", "</tool_result>"]
    tokenizer.add_tokens([toolbox.tags.instructions(), *tags])
    chat, examples = ToolChat(ChatFormat(tokenizer, ""), toolbox), []
    for number, letter, digit in product(range(10), LETTERS, range(10)):
        call = TextTurn(f"<search>{letter}</search>", [f"{letter} {digit}"])
        response = transcript([call, TextTurn(f"\\boxed{{{digit}}}", [])])
        examples.append(encode({"question": f"{number}{letter}", "response": response}, chat))
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=2, **sizes))
    settings = SftSettings(learning_rate=4e-3, epochs=5.0, batch_size=16)
    fine_tune(model, chat, examples, settings, RUNTIME, 0)
    save_model(model, chat, workspace.root / "models/searcher", torch.float32)


@pytest.fixture(scope="session")
def searched(smoke, made_once):
    def fill(root):
        workspace = Workspace(shutil.copytree(smoke, root))
        write_corpus(workspace, 0)
        sources = {"train": "01234", "dev": "5", "test": "678"}
        for role, digits in sources.items():
            rows = [
                {"question": f"{digit}{letter}", "answer": str(n)}
                | ({"solution": f"<search>{letter}</search>\\boxed{{{n}}}"} if n % 2 else {})
                for digit in digits
                for n, letter in enumerate(LETTERS)
            ]
            (root / f"{role}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        listed = [{"path": f"{role}.jsonl", "role": role} for role in sources]
        run(workspace, [], "prompt.tools={search: {corpus: corpus.txt}}")
        teach_to_search(workspace)
        run(
            workspace,
            STAGES,
            "model.name=models/searcher",
            f"data.sources={json.dumps(listed)}",
            "difficulty={samples: 2, max_tokens: 32}",
            "synthesize={routes: [easy, learnable, hard], min_tokens: 0, max_tokens: 32}",
            "sft={epochs: 1, learning_rate: 1.0e-5}",
            "rl={method: grpo, routes: [easy, learnable, hard], steps: 2, temperature: 1.1,"
            " problems_per_step: 8, max_tokens: 32, learning_rate: 1.0e-5, economy_reward: 0.1}",
            "distill={method: on_policy, student: models/searcher, epochs: 0.3, max_tokens: 32}",
            "evaluate={max_tokens: 32, speed_trials: 0, scaling: {samples: 1, rounds: 1}}",
            *(f"{stage}.enabled=false" for stage in ("merge", "quantize")),
        )

    return Workspace(made_once("searched", fill))


@pytest.fixture
def copy(searched, tmp_path):
    return Workspace(shutil.copytree(searched.root, tmp_path / "w"))


def test_every_stage_that_samples_uses_the_tool(searched):
    rates = [
        row["pass_rate"]
        for row in read_rows(searched.artifacts("difficulty") / "difficulty.parquet")
    ]
    assert sum(rates) / len(rates) > 0.5
    traces = read_rows(searched.traces)
    assert {trace["origin"] for trace in traces} == {"solution", "teacher"}
    assert all("</tool_result>" in trace["response"] for trace in traces)

    for step in read_manifest(searched.artifacts("rl"))["history"]:
        assert step["mean_calls"] > 0.3
        assert 0 < step["reward_economy"] <= step["accuracy"]
        assert step["mean_tokens"] <= 32
    for model in json.loads((searched.reports / "metrics.json").read_text())["models"].values():
        assert model["accuracy"] > 0.7
        assert model["mean_calls"] == 1
    assert "Tool calls a problem" in (searched.reports / "report.html").read_text()
    assert "<search>query</search>" in (searched.artifacts("report") / "README.md").read_text()


def test_the_answers_come_from_the_corpus_and_not_from_the_cache(copy):
    write_corpus(copy, 1)
    run(copy, ["evaluate@rl"])
    answers = read_rows(copy.artifacts("evaluate@rl") / "answers.parquet")
    assert sum(row["extracted"] == str(int(row["answer"]) + 1) for row in answers) > 0.7 * 24


def test_a_corpus_and_a_tool_are_pinned_by_the_stages_that_use_them(copy):
    def changed_by(edit):
        before = current_pins(copy, read_settings(copy.params))
        edit()
        after = current_pins(copy, read_settings(copy.params))
        return {path.stem for path in before if before[path] != after[path]}

    def tool(doc="A.", value=1, comment=""):
        (copy.root / "mine.py").write_text(f'def f():\n    "{doc}"\n    return {value} #{comment}')

    calling = {"difficulty", "synthesize", "select", "rl", "distill"}
    calling |= {f"evaluate@{model}" for model in ("base", "sft", "rl", "distill")}
    assert changed_by(lambda: write_corpus(copy, 1)) == calling
    tool()
    run(copy, [], "prompt.tools.own=[mine.py:f]", "synthesize.enabled=false")
    assert changed_by(lambda: tool(comment="Hm.")) == set()
    assert changed_by(lambda: tool(value=2)) == calling | {"sft"}
    assert changed_by(lambda: tool(value=2, doc="B.")) == calling | {"sft"}
