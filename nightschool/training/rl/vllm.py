"""Rollouts from vLLM, colocated with the trainer or on a server.

TRL's `VLLMGeneration` is not used. It has one seed for all requests, starts vLLM from the model's
files, and copies weights past the repacking that vLLM's kernels need.
"""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from vllm.platforms import current_platform

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import NightschoolError
from nightschool.engines.vllm.engine import VllmEngine
from nightschool.engines.vllm.launch import launch
from nightschool.engines.vllm.local import LocalBackend
from nightschool.engines.vllm.server import ServerBackend
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.context import context_length, longrope_threshold
from nightschool.models.device import choose_device, compute_dtype
from nightschool.training.distributed.ranks import world_size
from nightschool.training.rl.weight_sync import SyncedEngine
from nightschool.training.trainer.lora import merged_weights

SERVER_PATIENCE = 60
"""Seconds to wait for a server that is still starting."""

WINDOW_STEP = 512
"""The window is rounded up to a multiple of this, since vLLM compiles anew for each window."""

_PREFILL_TOKENS = 4096
"""vLLM's default is several times this, and the activations would come out of its KV cache."""


@contextmanager
def vllm_rollouts(
    policy: Any, chat: ChatFormat, runtime: RuntimeSettings, window: int
) -> Iterator[SyncedEngine]:
    replica = Server(policy, runtime) if runtime.vllm.server else Colocated(policy, runtime, window)
    with closing(replica):
        sampler = VllmEngine(replica.backend, chat, context_length(policy.config))
        yield SyncedEngine(policy, sampler, replica, runtime.vllm.max_drift)


class Colocated:
    """vLLM in the trainer's process, which holds its share of the GPU only while it samples."""

    def __init__(self, policy: Any, runtime: RuntimeSettings, window: int) -> None:
        self._policy, device = policy, choose_device(runtime)
        self._can_sleep = (
            current_platform.is_sleep_mode_available()
            and current_platform.is_cumem_allocator_available()
        )
        window = _rounded(window, policy.config)
        # The policy may be pruned, unpacked or cut from a multimodal model, and so unlike its
        # files. vLLM is given only its config, and gets the weights before it first samples.
        config = deepcopy(policy.config)
        config.architectures = [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[config.model_type]]
        # An extensible cache caps PyTorch's allocator for the whole process, even during sleep.
        on_a_gpu = {"enable_sleep_mode": self._can_sleep, "enable_extensible_kv_cache": False}
        torch.cuda.empty_cache()
        with TemporaryDirectory() as folder:
            config.save_pretrained(folder)
            self._llm = launch(
                Path(folder),
                runtime,
                device,
                load_format="dummy",
                dtype="auto" if device.type == "cuda" else compute_dtype(device),
                max_model_len=window,
                max_num_batched_tokens=min(
                    max(_PREFILL_TOKENS, runtime.batch_size), runtime.batch_size * window
                ),
                distributed_executor_backend="uni" if world_size() == 1 else "external_launcher",
                gpu_memory_utilization=runtime.vllm.rollout_memory,
                **(on_a_gpu if current_platform.is_sleep_mode_available() else {}),
            )
        self.backend = LocalBackend(self._llm, runtime.batch_size)
        self.sleep()

    def wake(self) -> None:
        # The KV cache comes last, so that the merged and repacked weights have room on their way.
        self._wake("weights")
        self.backend.reload(weights_iterator=merged_weights(self._policy))
        self._wake("kv_cache")

    def sleep(self) -> None:
        if self._can_sleep:
            self._llm.sleep(level=2)  # Level 1 would keep the weights, which are about to be stale.

    def close(self) -> None:
        # vLLM's allocator would release sleeping memory a second time. A failure to wake, as after
        # the trainer has run out of memory, must not hide the error that led here.
        with suppress(RuntimeError):
            if self._llm.llm_engine.is_sleeping():
                self._wake(None)
        self.backend.close()

    def _wake(self, part: str | None) -> None:
        if self._can_sleep:
            torch.cuda.empty_cache()  # vLLM cannot take what PyTorch has only cached.
            self._llm.wake_up([part] if part else None)


class Server:
    """A `vllm serve` with GPUs of its own, to which TRL's client sends the weights over NCCL."""

    def __init__(self, policy: Any, runtime: RuntimeSettings) -> None:
        from trl.generation.vllm_client import VLLMClient

        try:
            self._client = VLLMClient(runtime.vllm.server, connection_timeout=SERVER_PATIENCE)
            self.backend = ServerBackend(self._client, runtime.batch_size)
            self._client.init_communicator(device=choose_device(runtime))
        except (OSError, RuntimeError) as error:
            raise NightschoolError(
                f"RL cannot use the server that runtime.vllm.server names. {error}"
            ) from error
        self._policy = policy
        self._announced = [
            (name, str(weight.dtype).removeprefix("torch."), list(weight.shape))
            for name, weight in self._weights()
        ]

    def wake(self) -> None:
        self._client.update_named_params(self._announced, self._weights())
        self._client.reset_prefix_cache()

    def sleep(self) -> None:
        """Do nothing, since the trainer has no use for the server's memory."""

    def close(self) -> None:
        self._client.close_communicator()

    def _weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        """The server may have started on the multimodal model that the policy was cut from."""
        config = self._policy.config
        nested = self.backend.is_multimodal and config.get_text_config() is config
        for name, weight in merged_weights(self._policy):
            yield name.replace("model.", "model.language_model.", 1) if nested else name, weight


def _rounded(window: int, config: Any) -> int:
    threshold = longrope_threshold(config)
    most = threshold if threshold and window <= threshold else context_length(config)
    return min(math.ceil(window / WINDOW_STEP) * WINDOW_STEP, most)
