"""Real vLLM, in what the conformance suite does not ask of every engine. See docs/vllm.md."""

import json
import shutil
import subprocess
import sys
from collections import deque
from copy import copy
from dataclasses import replace

import psutil
import pytest
import torch

from nightschool.config.runtime import RuntimeSettings, VllmSettings
from nightschool.core.errors import InputError, NightschoolError
from nightschool.engines.choose_engine import EngineReuse, start_engine
from nightschool.engines.torch.engine import TorchEngine
from nightschool.engines.vllm.engine import VllmEngine
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model, save_model
from nightschool.types.sampling import Request, Sampling

pytest.importorskip("vllm")
pytestmark = pytest.mark.xdist_group("vllm")

# Several engines are alive at once here.
RUNTIME = RuntimeSettings(engine="vllm", batch_size=4, vllm=VllmSettings(memory=0.1))
GREEDY = Sampling(24, 0.0)
CONTEXT = 256


@pytest.fixture(scope="module", autouse=True)
def _loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_HOST_IP", "127.0.0.1")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield


@pytest.fixture(scope="module")
def opinionated(tiny_teacher, chat, tmp_path_factory):
    """The teacher, with a short context and a generation config that would spoil every sample."""
    folder = shutil.copytree(tiny_teacher.location, tmp_path_factory.mktemp("vllm") / "model")
    digits = chat.tokenizer.convert_tokens_to_ids(list("0123456789"))
    opinions = {"do_sample": True, "top_k": 1, "repetition_penalty": 9.0, "max_new_tokens": 2}
    for name, changes in {
        "config.json": {"max_position_embeddings": CONTEXT},
        "generation_config.json": opinions | {"eos_token_id": digits},
    }.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    return Checkpoint(str(folder), None, "opinionated")


@pytest.fixture(scope="module")
def engine(opinionated, chat):
    return start_engine(opinionated, chat, RUNTIME)


@pytest.fixture
def sums(chat):
    return [Request(chat.prompt(f"{a} + {b} + 3")) for a in range(4) for b in range(4)]


def embedded(checkpoint, chat, requests):
    return dict(TorchEngine(load_model(checkpoint), chat, 16).generate(requests, GREEDY))


def vllm_processes():
    return {each for each in psutil.Process().children(recursive=True) if "VLLM" in each.name()}


def sample_and_let_go(checkpoint, chat, runtime, requests):
    """The samples, and the names of the processes that drew them, which must then have ended."""
    others = vllm_processes()
    engine = start_engine(checkpoint, chat, runtime)
    samples = dict(engine.generate(requests, GREEDY))
    processes = vllm_processes() - others
    names = [process.name() for process in processes]
    assert names
    del engine
    assert psutil.wait_procs(processes, timeout=60)[1] == []
    return samples, names


def test_the_generation_config_has_no_say(engine, opinionated, chat, sums):
    assert dict(engine.generate(sums, GREEDY)) == embedded(opinionated, chat, sums)
    repeats = [replace(sums[0], index=index) for index in range(16)]
    assert len({sample for _, sample in engine.generate(repeats, Sampling(24, 2.0))}) > 2


def test_any_of_our_stop_tokens_ends_a_sample_and_stays_in_it(engine, chat, sums):
    ((_, whole),) = engine.generate(sums[:1], GREEDY)
    hasty = copy(chat)
    hasty.stop_tokens = (*chat.stop_tokens, whole.tokens[3])
    ((_, cut),) = VllmEngine(engine.backend, hasty, CONTEXT).generate(sums[:1], GREEDY)
    assert cut.tokens == whole.tokens[: whole.tokens.index(whole.tokens[3]) + 1]
    assert cut.finish == "stop"


def test_the_end_of_the_context_is_met_as_the_embedded_engine_does(engine, opinionated, chat, sums):
    endless = sums[0].prompt * CONTEXT
    requests = [Request(endless[-(CONTEXT - room) :]) for room in (2, 1, 0, -1)]
    samples = dict(engine.generate(requests, GREEDY))
    assert [len(samples[request].tokens) for request in requests] == [2, 1, 0, 0]
    assert samples == embedded(opinionated, chat, requests)


def test_too_little_room_is_an_error_and_never_a_short_sample(engine, chat, sums):
    with pytest.raises(NightschoolError, match=f"has room for {CONTEXT}"):
        next(VllmEngine(engine.backend, chat, 2 * CONTEXT).generate(sums, Sampling(CONTEXT, 0.0)))


def test_the_first_sample_comes_before_the_last_is_asked_for(engine, sums):
    fields = {"max_tokens": 4, "temperature": 0.0}
    orders = deque([(replace(sums[0], index=index), fields) for index in range(100)])
    completions = engine.backend.complete(orders)
    next(completions)
    completions.close()
    assert len(orders) > 50


def test_a_shared_prefix_is_read_once(engine, sums, monkeypatch):
    stepped, cached = engine.backend._engine, []

    def step(step=stepped.step):
        outputs = step()
        cached.extend(output.num_cached_tokens for output in outputs)
        return outputs

    monkeypatch.setattr(stepped, "step", step)
    for request in sums[:2]:
        list(engine.generate([Request((7,) * 200 + request.prompt)], GREEDY))
    assert cached[0] == 0
    assert cached[1] >= 128


@pytest.mark.parametrize("scheme", ["W4A16", "W8A16", "W8A8"])
def test_a_compressed_checkpoint_is_sampled_and_its_memory_given_back(
    scheme, tiny_teacher, chat, sums, tmp_path
):
    from nightschool.compression.quantize import quantize_model

    if scheme == "W8A16" and not torch.cuda.is_available():
        pytest.skip("vLLM has no kernel for W8A16 on a CPU")
    model = load_model(tiny_teacher)
    quantize_model(model, chat, [sums[0].prompt], scheme, "rtn", torch.bfloat16)
    saved = save_model(model, chat, tmp_path, torch.bfloat16)
    samples, _ = sample_and_let_go(saved, chat, RUNTIME, sums)
    # vLLM computes in 16 bits, which settles a near tie differently.
    assert len(samples.items() & embedded(saved, chat, sums).items()) >= 14


def test_a_reused_engine_samples_each_model_with_its_own_weights(tiny, chat, sums, tmp_path):
    model, start = load_model(tiny), EngineReuse()
    first = save_model(model, chat, tmp_path / "first", torch.float32)
    model.model.norm.weight.data.neg_()
    second = save_model(model, chat, tmp_path / "second", torch.float32)
    backends, answers = set(), []
    for checkpoint in (first, second):
        engine = start(checkpoint, chat, RUNTIME)
        backends.add(engine.backend)
        answers.append(dict(engine.generate(sums, GREEDY)))
        assert len(answers[-1].items() & embedded(checkpoint, chat, sums).items()) >= 14
    assert len(backends) == 1
    assert answers[0] != answers[1]


def test_a_model_split_over_two_devices_gives_the_same_samples(tiny_teacher, chat, sums):
    if torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs")
    runtime = RUNTIME.model_copy(update={"vllm": VllmSettings(memory=0.1, tensor_parallel=2)})
    samples, processes = sample_and_let_go(tiny_teacher, chat, runtime, sums)
    assert sum("Worker" in name for name in processes) == 2
    assert samples == embedded(tiny_teacher, chat, sums)


def test_a_killed_stage_leaves_no_process_behind(tiny):
    script = f"""
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.config.runtime import RuntimeSettings, VllmSettings
from nightschool.engines.choose_engine import start_engine
from nightschool.models.checkpoint import Checkpoint
runtime = RuntimeSettings(engine="vllm", vllm=VllmSettings(memory=0.1))
engine = start_engine({tiny!r}, ChatFormat.load({tiny!r}, ""), runtime)
print("started", flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as stage:
        assert b"started\n" in stage.stdout
        processes = psutil.Process(stage.pid).children(recursive=True)
        stage.kill()
    orphans = psutil.wait_procs(processes, timeout=60)[1]
    for orphan in orphans:
        orphan.kill()
    assert processes
    assert orphans == []


def test_a_failure_to_start_names_its_cause_and_a_cure(tiny, chat):
    runtime = RUNTIME.model_copy(update={"vllm": VllmSettings(tensor_parallel=3)})
    with pytest.raises(NightschoolError, match=r"(?s)could not start.*3.*runtime\.engine=torch"):
        start_engine(tiny, chat, runtime)


def test_a_build_for_another_device_is_refused(tiny, chat):
    from nightschool.engines.vllm.local import start_vllm

    with pytest.raises(InputError, match="does not run on the mps device"):
        start_vllm(tiny, chat, RUNTIME, torch.device("mps"))
