"""vLLM on this machine. Import this module only once vLLM has been chosen."""

import gc
import os
import weakref
from collections.abc import Iterable, Iterator
from itertools import count, islice

import torch
from transformers import AutoConfig
from vllm import LLM, CompletionOutput, SamplingParams
from vllm.inputs import tokens_input
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError, NightschoolError
from nightschool.engines.vllm.engine import Completion, Order, VllmEngine, context_length
from nightschool.models.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import compute_dtype
from nightschool.types.sampling import Request

QUEUED_BATCHES = 4
"""How many batches are queued: enough to keep vLLM busy, and few enough to start at once."""

_AS_MUCH_AS_FITS = -1


class LocalBackend:
    """Steps vLLM's engine directly, because `LLM.generate` returns only when all samples end."""

    def __init__(self, llm: LLM, batch_size: int) -> None:
        self._engine = llm.llm_engine
        self._queue_length = QUEUED_BATCHES * batch_size
        self._names = map(str, count())
        self.window: int = self._engine.model_config.max_model_len
        self.close = weakref.finalize(self, self._engine.engine_core.shutdown)
        """Shuts vLLM down. It also runs when this backend is garbage collected."""

    def complete(self, orders: Iterable[Order]) -> Iterator[Completion]:
        waiting = iter(orders)
        running: dict[str, Request] = {}
        try:
            while True:
                for order in islice(waiting, self._queue_length - len(running)):
                    running[self._submit(order)] = order[0]
                if not running:
                    return
                for finished in self._engine.step():
                    yield _completion(running.pop(finished.request_id), *finished.outputs)
        finally:
            if running and self.close.alive:
                self._engine.abort_request(list(running))

    def _submit(self, order: Order) -> str:
        request, fields = order
        name = next(self._names)
        params = SamplingParams(
            **fields, detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY
        )
        self._engine.add_request(name, tokens_input(list(request.prompt)), params)
        return name


def _completion(request: Request, output: CompletionOutput) -> Completion:
    if output.finish_reason not in ("stop", "length"):
        raise NightschoolError(
            f"vLLM gave up on a sample ({output.finish_reason}). The stage's log says why."
        )
    scores = zip(output.token_ids, output.logprobs or (), strict=False)
    logprobs = tuple(choices[token].logprob for token, choices in scores)
    return Completion(request, tuple(output.token_ids), logprobs)


def start_vllm(
    checkpoint: Checkpoint, chat: ChatFormat, runtime: RuntimeSettings, device: torch.device
) -> VllmEngine:
    if current_platform.device_type != device.type:
        raise InputError(
            f"The vLLM that is installed does not run on the {device.type} device here. "
            "Run `nightschool set runtime.engine=auto`."
        )
    folder = checkpoint.folder()
    config = AutoConfig.from_pretrained(folder)
    # The kernels for quantized weights need 16-bit activations, which `auto` selects.
    dtype = "auto" if hasattr(config, "quantization_config") else compute_dtype(device)
    # This process has already queried CUDA, after which a forked child cannot use it.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    # The scheduler stays here and the model goes to workers, which end when this process does. In
    # a process of its own, the scheduler would outlive a `kill -9` and keep them on the GPU.
    os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    gc.collect()  # An earlier engine in a reference cycle would still hold the GPU.
    try:
        llm = LLM(
            str(folder),
            dtype=dtype,
            skip_tokenizer_init=True,
            generation_config="vllm",
            max_model_len=_AS_MUCH_AS_FITS,
            max_num_seqs=runtime.batch_size,
            enable_prefix_caching=True,
            distributed_executor_backend="mp",
            tensor_parallel_size=runtime.vllm.tensor_parallel,
            gpu_memory_utilization=runtime.vllm.memory,
            enforce_eager=device.type != "cuda",
        )
    except Exception as error:  # vLLM reports a worker's failure as a bare Exception.
        raise could_not_start(error) from error
    return VllmEngine(LocalBackend(llm, runtime.batch_size), chat, context_length(config))


def could_not_start(error: Exception) -> NightschoolError:
    return NightschoolError(
        f"vLLM could not start: {str(error).rstrip('.')}. The stage's log has more. "
        "Change the settings under runtime.vllm, or run `nightschool set runtime.engine=torch`."
    )
