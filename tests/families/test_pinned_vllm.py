"""Our arguments and weight sync, against the pinned vLLM's own Python. `.ci/vllm` runs these."""

import os
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

if not os.environ.get("NIGHTSCHOOL_PINNED_VLLM"):
    pytest.skip("needs the pinned vLLM's wheel, which .ci/vllm fetches", allow_module_level=True)

from nightschool.compression.prune import drop_layers
from nightschool.config.general import Lora
from nightschool.config.runtime import RuntimeSettings, VllmSettings
from nightschool.core.errors import NightschoolError
from nightschool.engines.choose_engine import EngineReuse, start_engine
from nightschool.engines.jobs import Job
from nightschool.engines.vllm import launch
from nightschool.engines.vllm.local import LocalBackend, ServingVllm
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import CPU, load_model, save_model
from nightschool.serving.model import running
from nightschool.training.rl import rollout_engine
from nightschool.training.rl.vllm import Colocated, Server
from nightschool.training.trainer.lora import Adapter
from nightschool.types.sampling import Request, Sampling

from .models import FAMILIES, write_model
from .vllm_without_kernels import LOGPROB, TOKEN, remove_kernels

RUNTIME = RuntimeSettings(engine="vllm", device="cpu", batch_size=4)
REQUEST, GREEDY = Request((1, 2, 3)), Sampling(2, 0.0)

FOR_VLLM = {
    "LFM2": {"block_dim": 32},  # A published key that only vLLM reads.
    "Qwen3 MoE": {"moe_intermediate_size": 32},  # Its CPU platform would pad narrower experts.
}


@pytest.fixture(autouse=True)
def workers(monkeypatch):
    """The vLLM workers that have started."""
    workers, backends, start = remove_kernels(monkeypatch), [], LocalBackend.__init__

    def register(backend, *arguments):
        start(backend, *arguments)
        backends.append(backend)

    monkeypatch.setattr(LocalBackend, "__init__", register)
    yield workers
    for backend in backends:  # Left to the collector, one would end a later test's process group.
        backend.close()


@pytest.fixture
def published(tmp_path):
    """Gives a family's checkpoint as it is published, and its chat format."""

    def published(name):
        family = FAMILIES[name]
        write_model(replace(family, config=family.config | FOR_VLLM.get(name, {})), tmp_path / name)
        checkpoint = Checkpoint(str(tmp_path / name), None, name)
        return checkpoint, ChatFormat.load(checkpoint, "")

    return published


def weights_of(worker):
    return {name: each.detach().clone() for name, each in worker.get_model().named_parameters()}


def answer(engine, request=REQUEST, sampling=GREEDY):
    return dict(engine.generate([request], sampling))[request].tokens


def trained(policy):
    for parameter in policy.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    return policy


@pytest.mark.parametrize("name", FAMILIES)
def test_a_published_checkpoint_starts_and_as_a_server_takes_the_weights_that_it_is_sent(
    name, published, workers, monkeypatch
):
    checkpoint, chat = published(name)
    engine = start_engine(checkpoint, chat, RUNTIME)
    assert answer(engine) == (TOKEN, TOKEN)
    assert engine.backend.window == engine.context == 1024
    expected, config = weights_of(workers[0]), workers[0].model_config

    def receive(announced, weights):
        weights = list(weights)
        assert [(name, list(each.shape)) for name, each in weights] == [a[::2] for a in announced]
        workers[0].reload_weights(weights_iterator=weights)

    described = vars(config) | {"logprobs_mode": "processed_logprobs"}
    client = SimpleNamespace(
        get_server_info=lambda: {"model_config": described},
        init_communicator=lambda device: None,
        update_named_params=receive,
        reset_prefix_cache=lambda: None,
    )
    monkeypatch.setattr("trl.generation.vllm_client.VLLMClient", lambda *_, **__: client)
    for parameter in workers[0].get_model().parameters():
        parameter.data.fill_(torch.nan)
    Server(load_model(checkpoint), RUNTIME).wake()
    torch.testing.assert_close(weights_of(workers[0]), expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_synced_weights_are_those_that_the_saved_model_would_load_as(
    name, published, workers, tmp_path
):
    checkpoint, chat = published(name)
    model = load_model(checkpoint)
    adapter = Adapter(model, Lora(rank=2), CPU)
    policy = trained(adapter.policy)
    before = {name: each.clone() for name, each in policy.state_dict().items()}
    with closing(Colocated(policy, RUNTIME, 100)) as replica:
        replica.wake()
        synced = weights_of(workers[0])
    torch.testing.assert_close(dict(policy.state_dict()), before, rtol=0, atol=0)

    adapter.merge()
    engine = start_engine(save_model(model, chat, tmp_path / "saved", torch.float32), chat, RUNTIME)
    answer(engine)
    torch.testing.assert_close(synced, weights_of(workers[1]))
    if name == "Qwen3 MoE":
        gate, up = model.model.layers[0].mlp.experts.gate_up_proj.detach().chunk(2, 1)
        held = synced["model.layers.0.mlp.experts.routed_experts.w13_weight"]
        torch.testing.assert_close(held, torch.cat([up, gate], 1))


def test_a_pruned_policy_with_4_bit_weights_reaches_vllm_as_a_plain_model(published, workers):
    model = load_model(published("Qwen3")[0])
    drop_layers(model, [1])
    original = model.model.layers[1].mlp.down_proj.weight.detach().clone()
    policy = Adapter(model, Lora(rank=2, frozen_bits=4), CPU).policy
    with closing(Colocated(policy, RUNTIME, 100)) as replica:
        replica.wake()
        held = weights_of(workers[0])
    assert all(each.isfinite().all() for each in held.values())
    assert 0 < (held["model.layers.1.mlp.down_proj.weight"] - original).norm() < original.norm() / 5


def test_vllm_sleeps_while_the_trainer_works_and_wakes_whole(published, workers, monkeypatch):
    monkeypatch.setattr(rollout_engine, "SYNCED_DEVICES", ("cpu",))
    checkpoint, chat = published("Llama 3")
    model = load_model(checkpoint)
    with rollout_engine.rollout_engine(model, model, chat, RUNTIME, 100) as engine:
        for _ in range(2):
            assert workers[0].asleep == {"weights", "kv_cache"}
            for _ in range(3):
                assert engine.run_on_main(answer) == (TOKEN, TOKEN)
            engine.sleep()
    step = ["wake weights", "reload", "wake kv_cache", "sleep 2"]
    assert workers[0].events == ["sleep 2", *step, *step, "wake all"]
    assert not torch.distributed.is_initialized()


def test_each_token_has_a_logprob_from_after_the_temperature(published, workers):
    checkpoint, chat = published("Llama 3")
    engine, hot = start_engine(checkpoint, chat, RUNTIME), Sampling(3, 1.5, logprobs=True)
    assert workers[0].model_config.logprobs_mode == "processed_logprobs"

    def logprobs(sampling):
        return dict(engine.generate([REQUEST], sampling))[REQUEST].logprobs

    assert logprobs(hot) == (LOGPROB,) * 3
    assert logprobs(replace(hot, logprobs=False)) == ()
    chat.stop_tokens = (TOKEN,)
    assert logprobs(hot) == (LOGPROB,)


def test_longrope_gets_the_window_that_its_requests_need(published, workers):
    engine = start_engine(*published("Phi-4-mini"), RUNTIME)
    for lengths in ([100], [126, 127], [200], [600, 3], [300]):
        samples = engine.generate([Request((1,) * length) for length in lengths], GREEDY)
        assert [sample.tokens for _, sample in samples] == [(TOKEN, TOKEN)] * len(lengths)
    assert [each.model_config.max_model_len for each in workers] == [128, 256, 1024, 128, 512]


@pytest.mark.parametrize(("window", "long"), [(100, False), (129, True)])
def test_the_trainer_uses_the_longrope_frequencies_that_vllm_does(
    window, long, published, workers, monkeypatch
):
    monkeypatch.setattr(rollout_engine, "SYNCED_DEVICES", ("cpu",))
    checkpoint, chat = published("Phi-4-mini")
    model = load_model(checkpoint)
    with rollout_engine.rollout_engine(model, model, chat, RUNTIME, window):
        model(torch.tensor([REQUEST.prompt]))
        ours, theirs = model.model.rotary_emb, workers[0].get_model().model.rotary_emb
        torch.testing.assert_close(ours.inv_freq, theirs.inv_freq)
        assert torch.equal(ours.inv_freq, ours.original_inv_freq) != long


def test_models_of_one_config_share_a_compile_cache_or_an_engine(published, workers, tmp_path):
    checkpoint, chat = published("Qwen3")
    model = load_model(checkpoint)
    first, second = (save_model(trained(model), chat, tmp_path / n, torch.float32) for n in "ab")
    held, keys = [], []
    for each in (first, second, checkpoint):
        engine = start_engine(each, chat, RUNTIME)
        held.append(weights_of(workers[-1]))
        keys.append(workers[-1].vllm_config.compile_factors())
        engine.backend.close()
    assert keys[0] == keys[1] != keys[2]
    assert not torch.equal(held[0]["model.norm.weight"], held[1]["model.norm.weight"])

    workers.clear()
    start = EngineReuse()
    for each, expected in zip((first, second, checkpoint), held, strict=True):
        assert answer(start(each, chat, RUNTIME)) == (TOKEN, TOKEN)
        torch.testing.assert_close(weights_of(workers[-1]), expected)
    assert len(workers) == 2


@pytest.mark.parametrize(("capability", "kernel"), [((9, 0), "Cutlass"), ((12, 0), "Triton")])
def test_w8a8_avoids_cutlass_on_blackwell(capability, kernel, monkeypatch):
    from vllm import envs
    from vllm.model_executor.kernels import linear
    from vllm.platforms import PlatformEnum, current_platform

    envs.disable_envs_cache()
    monkeypatch.setenv("VLLM_DISABLED_KERNELS", "TheUsersOwn")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    launch._prepare_environment(torch.device("cuda"))
    monkeypatch.setattr(type(current_platform), "_enum", PlatformEnum.CUDA)
    config = linear.Int8ScaledMMLinearLayerConfig(
        is_channelwise=True, is_static_input_scheme=False, input_symmetric=True
    )
    chosen = linear.choose_scaled_mm_linear_kernel(
        config, linear._POSSIBLE_INT8_KERNELS, 10 * capability[0], quantization="int8_w8a8"
    )
    assert chosen.__name__.startswith(kernel)
    assert "TheUsersOwn" in envs.VLLM_DISABLED_KERNELS


def test_what_vllm_refuses_at_its_start_is_named_with_a_cure(published):
    runtime = RUNTIME.model_copy(update={"vllm": VllmSettings(tensor_parallel=3)})
    with pytest.raises(NightschoolError, match=r"(?s)could not start.*divisible.*engine=torch"):
        start_engine(*published("Llama 3"), runtime)


@pytest.mark.parametrize("name", ["Llama 3", "Phi-4-mini"])
def test_a_servers_jobs_get_their_tokens_as_they_come_and_may_leave_early(name, published):
    checkpoint, chat = published(name)
    engine = ServingVllm(start_engine(checkpoint, chat, RUNTIME))
    whole = Job(REQUEST, Sampling(5, 0.0))
    early = Job(REQUEST, Sampling(20, 1.0), lambda tokens: len(tokens) == 2)
    refused = Job(Request((10**6,)), GREEDY)
    with running(name, engine, chat, max_tokens=8) as model:
        for job in (early, refused, whole):
            model.jobs.put(job)
        whole.wait()
        with pytest.raises(NightschoolError, match="vocabulary"):
            refused.wait()
    assert (whole.tokens, early.tokens) == ([TOKEN] * 5, [TOKEN] * 2)
