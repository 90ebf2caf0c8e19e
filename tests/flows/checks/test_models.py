import json
import sys
from dataclasses import replace
from importlib.resources import files

import pytest

from nightschool.config.settings import parse_settings
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import PROBLEMS, problem_row, write_rows
from nightschool.examples.tiny_model import TEMPLATE, byte_tokenizer
from nightschool.flows.checks.models import check_before, check_given_rows, check_models
from nightschool.flows.run import Run
from nightschool.types.message import Message, as_turns, written_call
from nightschool.types.problem import Problem


@pytest.mark.parametrize(
    ("config", "stage"),
    [
        ({"text_config": {}}, "distill"),
        ({"model_type": "gpt2"}, "quantize"),
        ({"hidden_size": 64, "intermediate_size": 100}, "quantize"),
    ],
)
def test_a_model_that_a_late_stage_cannot_take_is_refused_early(config, stage, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    values = {"model": {"name": "."}}
    with pytest.raises(InputError, match=f"{stage}.enabled=false"):
        check_models(Workspace(tmp_path), parse_settings(values, ""))
    check_models(Workspace(tmp_path), parse_settings(values | {stage: {"enabled": False}}, ""))


def test_pairs_that_hold_a_gate_problem_stop_a_run_in_which_nothing_is_stale(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.output("curate")
    for split in ("dev", "gate", "test", "benchmark"):
        write_rows(workspace.split(split), [problem_row(Problem(split, "1"))], PROBLEMS)
    (tmp_path / "pairs.csv").write_text("prompt,chosen,rejected\ngate,a,b\n")
    settings = parse_settings({"prefer": {"enabled": True, "pairs": "pairs.csv"}}, "")
    run = Run(workspace, settings, cached=["prefer"])
    run.graph = {"prefer": []}
    with pytest.raises(InputError, match="1 of the gate problems"):
        run.up_to([])


@pytest.mark.parametrize(
    ("reward", "message"),
    [({"function": "mine.py:f"}, "does not import"), ({"model": "."}, "is a LlamaForCausalLM")],
)
def test_a_reward_that_cannot_load_is_refused_early(reward, message, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["LlamaForCausalLM"]}))
    (tmp_path / "mine.py").write_text("import absent_one\ndef f(problem, response): ...\n")
    settings = parse_settings({"model": {"name": "."}, "rl": {"rewards": {"mine": reward}}}, "")
    with pytest.raises(InputError, match=message):
        check_models(Workspace(tmp_path), settings)


def with_template(folder, template, problem=None):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = template
    tokenizer.add_tokens(["<|im_end|>"], special_tokens=True)
    tokenizer.save_pretrained(folder / "model")
    (folder / "model/config.json").write_text("{}")
    workspace = Workspace(folder)
    workspace.output("curate")
    write_rows(workspace.split("test"), [problem_row(problem)] if problem else [], PROBLEMS)
    off = {stage: {"enabled": False} for stage in ("rl", "distill", "quantize")}
    return workspace, parse_settings({"model": {"name": "model"}, **off}, "")


def test_a_broken_chat_template_is_refused_before_any_sample(tmp_path):
    with pytest.raises(InputError, match=r"model cannot render a question.*chat_template\.jinja"):
        check_before("difficulty", *with_template(tmp_path, "{{ messages[0].text.upper() }}"))


def test_a_held_out_conversation_that_the_template_loses_is_refused_before_sft(tmp_path):
    problem = Problem("C?", "c", history=tuple(as_turns([("A?", "one"), ("B?", "two")])))
    forgetful = TEMPLATE.replace("in messages", "in messages[-3:]")
    with pytest.raises(InputError, match="it leaves a message out"):
        check_before("sft", *with_template(tmp_path, forgetful, problem))


def test_calls_are_graded_only_in_a_syntax_that_graders_read(tmp_path):
    offer = Message("system", "", tools=('{"type": "function", "function": {"name": "f"}}',))
    graded = Problem("Q?", written_call("f", {"x": 1}), grader="json", history=(offer,))
    xml = (files("trl") / "chat_templates/qwen3_coder.jinja").read_text()
    with pytest.raises(InputError, match="grader to none"):
        check_before("sft", *with_template(tmp_path, xml, graded))
    check_before("sft", *with_template(tmp_path, xml, replace(graded, grader="none")))
    check_before("sft", *with_template(tmp_path, TEMPLATE, graded))


def test_a_pair_is_held_out_only_after_the_same_turns(tmp_path):
    def check(opening):
        said = [*as_turns([(opening, "Yes.")]), Message("user", "Why?")]
        pair = {"prompt": [each.as_record() for each in said], "chosen": "a", "rejected": "b"}
        (tmp_path / "pairs.jsonl").write_text(json.dumps(pair))
        check_given_rows(workspace, settings)

    workspace = Workspace(tmp_path)
    workspace.output("curate")
    held_out = Problem("Why?", "1", history=tuple(as_turns([("Tea?", "Yes.")])))
    for split in ("dev", "gate", "test", "benchmark"):
        write_rows(workspace.split(split), [problem_row(held_out)], PROBLEMS)
    settings = parse_settings({"prefer": {"enabled": True, "pairs": "pairs.jsonl"}}, "")
    check("Milk?")
    with pytest.raises(InputError, match="1 of the test problems"):
        check("Tea?")
