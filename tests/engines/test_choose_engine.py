import subprocess
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import pytest
import torch
from pydantic import ValidationError

from nightschool.config.runtime import RuntimeSettings, VllmSettings
from nightschool.core.errors import InputError
from nightschool.engines.choose_engine import sampled_with, start_engine
from nightschool.training.rl.rollout_engine import choose_rollout_engine


@pytest.fixture
def machine(monkeypatch):
    """Make this look like a machine with or without vLLM, and with or without a GPU."""

    def machine(*, installed, gpu):
        vllm = ModuleType("vllm")
        vllm.__spec__ = ModuleSpec("vllm", None)
        monkeypatch.setitem(sys.modules, "vllm", vllm if installed else None)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return machine


@pytest.mark.parametrize(
    ("asked", "installed", "gpu", "engine", "device", "in_rl"),
    [
        ({}, True, True, "vllm", "cuda", "vllm"),
        ({}, False, True, "torch", "cuda", "torch"),
        ({}, True, False, "torch", "cpu", "torch"),
        ({"device": "cpu"}, True, True, "torch", "cpu", "torch"),
        ({"engine": "torch"}, True, True, "torch", "cuda", "torch"),
        ({"engine": "vllm"}, True, False, "vllm", "cpu", "torch"),
    ],
)
def test_the_choice(asked, installed, gpu, engine, device, in_rl, machine):
    machine(installed=installed, gpu=gpu)
    runtime = RuntimeSettings(**asked)
    assert sampled_with(runtime) == {"engine": engine, "device": device}
    assert choose_rollout_engine(runtime) == in_rl


def test_asking_for_vllm_without_it_names_the_cure(machine, tiny, chat):
    machine(installed=False, gpu=False)
    runtime = RuntimeSettings(engine="vllm")
    with pytest.raises(InputError, match=r"not installed.*runtime\.engine=auto"):
        start_engine(tiny, chat, runtime)
    with pytest.raises(InputError, match="not installed"):
        choose_rollout_engine(runtime)


def test_the_embedded_engine_does_not_import_vllm(tiny, tmp_path):
    (tmp_path / "vllm.py").write_text("raise SystemExit('vLLM was imported')")
    script = f"""
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.choose_engine import start_engine
from nightschool.models.checkpoint import Checkpoint
import nightschool.training.rl.rollout_engine
start_engine({tiny!r}, ChatFormat.load({tiny!r}, ""), RuntimeSettings(device="cpu"))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("url", ["localhost:8000", "http://", "http://localhost:8000/"])
def test_a_server_is_named_by_a_url_that_paths_can_be_added_to(url):
    with pytest.raises(ValidationError):
        VllmSettings(server=url)
    assert VllmSettings(server="http://localhost:8000").server
