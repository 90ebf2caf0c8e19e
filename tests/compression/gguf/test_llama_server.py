"""The engine that runs a GGUF file."""

import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from nightschool.compression.gguf.convert import write_gguf
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError, NightschoolError
from nightschool.engines.llama_cpp import llama_server, llama_server_version
from nightschool.engines.torch.engine import TorchEngine
from nightschool.flows.guardian import is_alive
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.io import load_model
from nightschool.types.sampling import Request, Sampling

RUNTIME = RuntimeSettings(batch_size=4)
GREEDY = Sampling(24, 0.0)


@pytest.fixture(scope="module")
def gguf(llama_cpp, tiny_teacher, chat, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "a model's.gguf"
    write_gguf(load_model(tiny_teacher), chat, "F16", path)
    return path


@pytest.fixture
def requests(chat):
    return [Request(chat.prompt(f"{n} + 2 + 3")) for n in range(8)]


def servers(pid=None):
    children = psutil.Process(pid).children()
    return [child for child in children if is_alive(child) and child.name() == "llama-server"]


def test_greedy_samples_are_those_of_the_embedded_engine(
    gguf, tiny_teacher, chat, requests, monkeypatch
):
    monkeypatch.setenv("LLAMA_API_KEY", "meant for another server")
    early = ChatFormat(chat.tokenizer, "", chat.tokenizer.encode("\\boxed{"))
    requests += [requests[0], Request((1,) * 3000)]
    for format_, sampling in [(chat, GREEDY), (chat, Sampling(5, 0.0)), (early, GREEDY)]:
        embedded = TorchEngine(load_model(tiny_teacher), format_, 8)
        with llama_server(gguf, format_, RUNTIME, 64) as engine:
            samples = list(engine.generate(requests, sampling))
        assert len(samples) == 9
        assert dict(samples) == dict(embedded.generate(requests, sampling))
    assert not servers()


def test_the_seed_decides_the_samples_and_any_bytes_come_back(gguf, chat, requests):
    requests = [replace(requests[0], index=index) for index in range(16)]
    wild = Sampling(24, 50.0)
    with llama_server(gguf, chat, RUNTIME, 64) as engine:
        first, again, other, narrow, greedy = (
            dict(engine.generate(requests, sampling))
            for sampling in (wild, wild, replace(wild, seed=1), replace(wild, top_p=1e-4), GREEDY)
        )
    assert len(set(first.values())) == 16
    assert len({token for sample in first.values() for token in sample.tokens}) > 100
    assert sum(first[each] == again[each] for each in requests) >= 14  # Batches round differently.
    assert not set(first.values()) & set(other.values())
    assert narrow == greedy


def test_a_failure_is_explained_and_leaves_no_server(gguf, chat, requests, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(gguf.read_bytes()[:20_000])
    with (
        pytest.raises(NightschoolError, match=r"could not load cut\.gguf"),
        llama_server(tmp_path / "cut.gguf", chat, RUNTIME, 64),
    ):
        pass
    with llama_server(gguf, chat, RUNTIME, 64) as engine:
        (server,) = servers()
        server.kill()
        with pytest.raises(NightschoolError, match="gave no sample"):
            list(engine.generate(requests, GREEDY))
    assert not servers()


@pytest.mark.slow
def test_the_server_ends_when_its_stage_is_killed(gguf):
    stage = f"""
from pathlib import Path
from {llama_server.__module__} import RuntimeSettings, llama_server
with llama_server(Path({str(gguf)!r}), None, RuntimeSettings(), 64):
    input("ready\\n")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", stage], **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        (server,) = servers(process.pid)
        process.kill()
    psutil.wait_procs([server], timeout=10)
    assert not is_alive(server)


def test_without_llama_cpp_there_is_no_version_and_no_engine(chat, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert llama_server_version() is None
    with pytest.raises(InputError, match="Install llama"), llama_server(tmp_path, chat, RUNTIME, 1):
        pass
