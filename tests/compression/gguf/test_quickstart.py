"""The quickstart's release, outside Nightschool.

NIGHTSCHOOL_QUICKSTART names a workspace in which it has been run, and in which a night is then run.
Without that it is run here. NIGHTSCHOOL_VLLM_PYTHON names a Python with vLLM, if this one has none.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems
from nightschool.grading.graders import Graders
from nightschool.models.checkpoint import stage_checkpoint

graders = Graders(Path())

pytestmark = [pytest.mark.acceptance, pytest.mark.xdist_group("quickstart")]

# Each is given the release's folder, a file of conversations, and a file for the replies.
TRANSFORMERS = """
import json, sys
from transformers import pipeline

chat = pipeline("text-generation", sys.argv[1], dtype="float32")
replies = chat(json.load(open(sys.argv[2])), max_new_tokens=96, do_sample=False, batch_size=20)
texts = [reply[0]["generated_text"][-1]["content"] for reply in replies]
open(sys.argv[3], "w").write(json.dumps(texts))
"""
VLLM = """
import json, sys
from vllm import LLM, SamplingParams

if __name__ == "__main__":
    llm = LLM(sys.argv[1], max_model_len=256, max_num_seqs=20, enforce_eager=True)
    replies = llm.chat(json.load(open(sys.argv[2])), SamplingParams(temperature=0, max_tokens=96))
    open(sys.argv[3], "w").write(json.dumps([reply.outputs[0].text for reply in replies]))
"""


def nightschool(*arguments, cwd):
    program = Path(sys.executable).with_name("nightschool")
    subprocess.run([program, *arguments], cwd=cwd, check=True)


@pytest.fixture(scope="session")
def pulled(made_once, llama_cpp):
    """The workspace, and its champion."""
    named = os.environ.get("NIGHTSCHOOL_QUICKSTART")

    def workspace(folder):
        return Path(named).resolve() if named else folder / "workspace"

    def release(folder):
        folder.mkdir()
        if not named:
            nightschool("init", workspace(folder), cwd=folder)
        nightschool("nightly", "--once", cwd=workspace(folder))
        nightschool("pull", folder / "release", cwd=workspace(folder))

    folder = made_once("quickstart", release)
    return Workspace(workspace(folder)), folder / "release"


@pytest.fixture
def system(pulled):
    return json.loads((pulled[1] / "manifest.json").read_text())["system"]


@pytest.fixture
def problems(pulled):
    return read_problems(pulled[0].split("test"))


@pytest.fixture
def conversations(problems, system):
    opening = {"role": "system", "content": system}
    return [[opening, {"role": "user", "content": problem.question}] for problem in problems]


def accuracy(problems, replies):
    right = sum(graders.grade(p, reply).correct for p, reply in zip(problems, replies, strict=True))
    print(f"{right} of {len(replies)} are right.")
    return right / len(replies)


def scores(pulled):
    return json.loads((pulled[1] / "run/metrics.json").read_text())["models"]


@pytest.mark.parametrize("script", [TRANSFORMERS, VLLM], ids=["transformers", "vllm"])
def test_the_release_answers(script, pulled, problems, conversations, tmp_path):
    python = sys.executable
    if script == VLLM:
        python = os.environ.get("NIGHTSCHOOL_VLLM_PYTHON") or (find_spec("vllm") and python)
        if not python:
            pytest.skip("vLLM is not installed, and NIGHTSCHOOL_VLLM_PYTHON is not set")
    (tmp_path / "ask.py").write_text(script)
    (tmp_path / "asked").write_text(json.dumps(conversations[:20]))
    subprocess.run([python, "ask.py", pulled[1], "asked", "replies"], cwd=tmp_path, check=True)
    replies = json.loads((tmp_path / "replies").read_text())
    # The base model boxes no answer, and these are graded strictly.
    assert accuracy(problems[:20], replies) >= scores(pulled)["quantize"]["accuracy"] / 2


def test_a_quarter_of_the_bytes_is_nearly_as_right(pulled, problems, conversations, served):
    gguf, models = pulled[1] / "model.gguf", scores(pulled)
    assert gguf.stat().st_size <= models["base"]["bytes"] / 4
    with served(gguf) as post:
        replies = [
            post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=96)
            for messages in conversations
        ]
    texts = [reply["choices"][0]["message"]["content"] for reply in replies]
    assert accuracy(problems, texts) >= 0.85 * max(each["accuracy"] for each in models.values())


def test_an_f16_gguf_answers_as_its_source_does(pulled, system, problems, agreement):
    questions = [problem.question for problem in problems[:50]]
    student = stage_checkpoint(pulled[0], "distill")
    assert min(agreement(student, system, questions, max_tokens=96)) >= 0.95 * 50
