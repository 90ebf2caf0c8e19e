"""RL rollouts from vLLM, colocated with the trainer or on a server.

TRL starts or connects to vLLM and syncs the weights. Sampling goes through `VllmEngine`, because
TRL's own sampling has one seed for all requests.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trl.generation.vllm_generation import VLLMGeneration

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import NightschoolError
from nightschool.engines.vllm.engine import Backend, VllmEngine, context_length
from nightschool.engines.vllm.local import LocalBackend, could_not_start
from nightschool.engines.vllm.server import ServerBackend
from nightschool.models.chat_template import ChatFormat
from nightschool.training.rl.weight_sync import SyncedEngine

SERVER_PATIENCE = 60
"""Seconds to wait for a server that is still starting."""

_SET_BY_COLOCATION = (
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "RANK",
    "VLLM_ENABLE_V1_MULTIPROCESSING",
    "WORLD_SIZE",
)
"""Variables that colocation sets. Left set, they would make the next trainer distributed."""


@contextmanager
def vllm_rollouts(
    policy: Any, accelerator: Any, chat: ChatFormat, runtime: RuntimeSettings, window: int
) -> Iterator[SyncedEngine]:
    context = context_length(policy.config)
    if runtime.vllm.server:
        place = _on_server(policy, accelerator, chat, runtime)
    else:
        place = _colocated(policy, accelerator, chat, runtime, min(window, context))
    with place as (link, backend):
        sampler = VllmEngine(backend, chat, context)
        yield SyncedEngine(policy, sampler, link.sync_weights, runtime.vllm.max_drift)


@contextmanager
def _colocated(
    policy: Any, accelerator: Any, chat: ChatFormat, runtime: RuntimeSettings, window: int
) -> Iterator[tuple[VLLMGeneration, Backend]]:
    unset = [name for name in _SET_BY_COLOCATION if name not in os.environ]
    try:
        try:
            link = VLLMGeneration(
                policy,
                accelerator,
                chat.tokenizer,
                mode="colocate",
                gpu_memory_utilization=runtime.vllm.rollout_memory,
                max_model_length=window,
                max_num_seqs=runtime.batch_size,
            )
        except (RuntimeError, ValueError) as error:
            raise could_not_start(error) from error
        backend = LocalBackend(link.llm, runtime.batch_size)
        try:
            yield link, backend
        finally:
            backend.close()
    finally:
        for name in unset:
            os.environ.pop(name, None)


@contextmanager
def _on_server(
    policy: Any, accelerator: Any, chat: ChatFormat, runtime: RuntimeSettings
) -> Iterator[tuple[VLLMGeneration, Backend]]:
    try:
        link = VLLMGeneration(
            policy,
            accelerator,
            chat.tokenizer,
            mode="server",
            server_base_url=runtime.vllm.server,
            server_timeout=SERVER_PATIENCE,
        )
    except (OSError, RuntimeError) as error:
        raise NightschoolError(
            f"RL cannot use the server that runtime.vllm.server names. {error}"
        ) from error
    try:
        yield link, ServerBackend(link.vllm_client, runtime.batch_size)
    finally:
        link.vllm_client.close_communicator()
