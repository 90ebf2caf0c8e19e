"""A machine with a GPU is played by a script named nvidia-smi."""

import sys
import sysconfig

import pytest
import torch

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import parse_whole
from nightschool.core import nvidia
from nightschool.core.errors import InputError
from nightschool.core.stages import STAGES
from nightschool.core.workspace import Workspace
from nightschool.flows.checks.machine import quick_checks
from nightschool.flows.checks.packages import check_bitsandbytes, check_compiler
from nightschool.models.device import choose_device, free_memory, is_out_of_memory

CUDA = torch.device("cuda", 0)


def program(path, text=""):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def old_driver(tmp_path, monkeypatch):
    answers = 'case "$1" in *memory*) echo 2; echo "[N/A]";; *) echo "NVIDIA L4, 550.54.15";; esac'
    program(tmp_path / "nvidia-smi", answers)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def checked(smoke, stages=STAGES, **values):
    settings = parse_whole({"model": {"name": "models/base"}, **values}, "")
    quick_checks(Workspace(smoke), settings, stages)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        ("13.0", "needs driver 580 or later, and this one is 550"),
        (None, "without CUDA"),
        ("12.8", "does not start"),
    ],
)
def test_a_gpu_that_torch_cannot_use_stops_the_run(old_driver, smoke, monkeypatch, build, cause):
    monkeypatch.setattr(torch.version, "cuda", build)
    with pytest.raises(InputError, match=f"NVIDIA L4.*{cause}"):
        checked(smoke, ["evaluate@base"])


def test_the_cpu_may_be_chosen_on_purpose(old_driver, monkeypatch):
    assert choose_device(RuntimeSettings(device="cpu")).type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device(RuntimeSettings()).type in ("cpu", "mps")


def test_the_driver_reports_memory_in_mebibytes(old_driver):
    assert nvidia.used_memory() == [2 * 2**20]


def test_only_a_run_that_loads_a_model_names_its_device(smoke, capsys):
    checked(smoke, ["report"], runtime={"device": "cpu"})
    assert "Running on" not in capsys.readouterr().err
    checked(smoke, ["evaluate@sft", "report"], runtime={"device": "cpu"})
    assert "Running on cpu, sampling with torch." in capsys.readouterr().err


def test_a_gpu_needs_a_compiler_before_anything_is_sampled(old_driver, smoke, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(InputError, match="no gcc or clang"):
        checked(smoke, runtime={"engine": "torch"})
    assert "Running on cuda (NVIDIA L4), sampling with torch." in capsys.readouterr().err


def test_triton_needs_pythons_headers(tmp_path, monkeypatch):
    program(tmp_path / "cc")
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    with pytest.raises(InputError, match=r"needs Python\.h"):
        check_compiler()
    (tmp_path / "Python.h").touch()
    assert str(tmp_path / "cc") in check_compiler()


@pytest.mark.parametrize(
    ("stage", "section"),
    [
        ("rl", {"lora": {"frozen_bits": 4}}),
        ("sft", {"optimizer": "adamw_8bit"}),
        ("synthesize", {"self_training": {"lora": {"frozen_bits": 4}}}),
    ],
)
def test_a_stage_that_will_need_bitsandbytes_is_found_first(smoke, monkeypatch, stage, section):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    with pytest.raises(InputError, match=f"bitsandbytes is not installed.* {stage}"):
        checked(smoke, runtime={"device": "cpu"}, **{stage: section})
    disabled = parse_whole({stage: section | {"enabled": False}}, "")
    assert check_bitsandbytes(disabled, STAGES) is None


def test_running_out_of_memory_is_told_from_other_faults():
    assert is_out_of_memory(torch.OutOfMemoryError())
    assert is_out_of_memory(RuntimeError("MPS backend out of memory (MPS allocated: 9 GiB)"))
    assert not is_out_of_memory(RuntimeError("shape mismatch"))


@pytest.mark.parametrize(("fraction", "free"), [(1.0, 40 + 30 - 10), (0.5, 50 - 10), (0.05, 0)])
def test_free_memory_counts_the_allocators_cache_within_the_fraction(monkeypatch, fraction, free):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (40, 100))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 30)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 10)
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: fraction)
    assert free_memory(CUDA) == free


def test_the_memory_of_a_sleeping_vllm_is_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (80, 100))
    for count in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, count, lambda _: 20 + 50)
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)
    assert free_memory(CUDA) == 80
