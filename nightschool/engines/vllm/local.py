"""vLLM on this machine. Import this module only once vLLM has been chosen."""

import gc
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, cast

import torch
from transformers import AutoConfig
from vllm import LLM, CompletionOutput, SamplingParams
from vllm.inputs import TokensPrompt, tokens_input
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError, NightschoolError
from nightschool.engines.jobs import Job, JobQueue
from nightschool.engines.vllm.engine import Completion, Order, VllmEngine
from nightschool.engines.vllm.launch import launch
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.context import context_length, longrope_threshold
from nightschool.models.device import compute_dtype
from nightschool.models.vision.tokens import FIRST_ID, ImageTokens, store_of
from nightschool.types.sampling import Request, Tokens

QUEUED_BATCHES = 4
"""How many batches are queued: enough to keep vLLM busy, and few enough to start at once."""

_AS_MUCH_AS_FITS = -1


class LocalBackend:
    """Steps vLLM's engine directly, because `LLM.generate` returns only when all samples end."""

    def __init__(self, llm: LLM, batch_size: int, images: ImageTokens | None = None) -> None:
        self._engine, self._images = llm.llm_engine, images
        self._queue_length = QUEUED_BATCHES * batch_size
        self._names = map(str, count())
        self.window: int = self._engine.model_config.max_model_len
        self.close = weakref.finalize(self, self._engine.engine_core.shutdown)
        """Shuts vLLM down. It also runs when this backend is garbage collected."""

    def complete(self, orders: deque[Order]) -> Iterator[Completion]:
        running: dict[str, Request] = {}
        try:
            while orders or running:
                while orders and len(running) < self._queue_length:
                    order = orders.popleft()
                    running[self._submit(order)] = order[0]
                for finished in self._engine.step():
                    yield _completion(running.pop(finished.request_id), *finished.outputs)
        finally:
            if running and self.close.alive:
                self._engine.abort_request(list(running))

    def serve(self, jobs: JobQueue, fields: Callable[[Job], dict[str, Any]]) -> None:
        """Step vLLM until the queue is closed. Jobs join and leave its batch between steps."""
        running: dict[str, Job] = {}
        while (new := jobs.take(self._queue_length, wait=not running)) or running:
            for job in new:
                try:
                    running[self._submit((job.request, fields(job)), RequestOutputKind.DELTA)] = job
                except Exception as error:  # vLLM checks a request before its batch sees it.
                    job.fail(str(error))
            for output in self._engine.step() if running else ():
                if output.request_id in running:
                    _hand_over(output.outputs[0], running[output.request_id])
                    if output.finished:
                        del running[output.request_id]
            if over := [name for name, job in running.items() if job.is_over]:
                self._engine.abort_request(over)
                running = {name: job for name, job in running.items() if name not in over}

    def reload(self, **source: object) -> None:
        """Replace the weights in place, from a `weights_path` or a `weights_iterator`.

        Unlike the model's own `load_weights`, this repeats the repacking that followed the first
        load, such as FlashInfer's interleaving of experts.
        """
        self._engine.collective_rpc("reload_weights", kwargs=source)
        self._engine.reset_prefix_cache()

    def _submit(self, order: Order, kind: RequestOutputKind = RequestOutputKind.FINAL_ONLY) -> str:
        request, fields = order
        name = next(self._names)
        params = SamplingParams(**fields, detokenize=False, output_kind=kind)
        self._engine.add_request(name, self._input(request.prompt), params)
        return name

    def _input(self, prompt: Tokens) -> Any:
        if not self._images or max(prompt) < FIRST_ID:
            return tokens_input(list(prompt))
        tokens, names = self._images.with_placeholders(prompt)
        pictures = [*map(store_of(self._images.checkpoint).open, names)]
        # By these names vLLM finds an image that it has read, without hashing its pixels.
        unread = TokensPrompt(
            prompt_token_ids=list(tokens),
            multi_modal_data={"image": pictures},
            multi_modal_uuids={"image": names},
        )
        (rendered,) = self._engine.renderer.render_cmpl([unread])
        return rendered


class LongRopeBackend:
    """Starts vLLM with the window that the orders need, for a model such as Phi-4-mini.

    vLLM uses LongRoPE's long frequencies for everything once its window passes `threshold`. So
    that a sample depends on its own request alone, those that fit below it get a window that does.
    """

    def __init__(self, start: Callable[[int], LocalBackend], threshold: int, context: int) -> None:
        self._start, self._threshold, self.window = start, threshold, context
        self._running: LocalBackend | None = None

    def complete(self, orders: deque[Order]) -> Iterator[Completion]:
        short = deque(order for order in orders if _length(order) <= self._threshold)
        long = deque(order for order in orders if _length(order) > self._threshold)
        orders.clear()
        is_long = self._running and self._running.window > self._threshold
        for part in filter(None, (long, short) if is_long else (short, long)):
            yield from self._suited_to(max(map(_length, part))).complete(part)

    def short(self) -> LocalBackend:
        """The backend for sequences of up to `threshold` tokens."""
        return self._suited_to(self._threshold)

    def _suited_to(self, length: int) -> LocalBackend:
        # A power of two leaves room for later orders, and is likely to have been compiled before.
        short = length <= self._threshold
        window = self._threshold if short else min(1 << (length - 1).bit_length(), self.window)
        if old := self._running:
            if old.window == window or (not short and old.window > window):
                return old
            self._running = None
            old.close()
        self._running = self._start(window)
        return self._running


class ServingVllm:
    """A local vLLM as a server's engine. A LongRoPE model is held to its short context."""

    def __init__(self, engine: VllmEngine) -> None:
        backend = engine.backend
        self._engine = engine
        self._backend = (
            backend.short() if isinstance(backend, LongRopeBackend) else cast(LocalBackend, backend)
        )
        self.context = min(engine.context, self._backend.window)

    def serve(self, jobs: JobQueue) -> None:
        fields = self._engine.fields
        try:
            self._backend.serve(jobs, lambda job: fields(job.request, job.sampling))
        finally:
            self._backend.close()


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
    context = context_length(config)

    def start(window: int) -> LocalBackend:
        gc.collect()  # An earlier engine in a reference cycle would still hold the GPU.
        llm = launch(
            folder,
            runtime,
            device,
            chat.images,
            # The kernels for quantized weights need 16-bit activations, which `auto` selects.
            dtype="auto" if hasattr(config, "quantization_config") else compute_dtype(device),
            max_model_len=window,
            distributed_executor_backend="mp",
            tensor_parallel_size=runtime.vllm.tensor_parallel,
            gpu_memory_utilization=runtime.vllm.memory,
        )
        return LocalBackend(llm, runtime.batch_size, chat.images)

    if threshold := longrope_threshold(config):
        return VllmEngine(LongRopeBackend(start, threshold, context), chat, context)
    return VllmEngine(start(_AS_MUCH_AS_FITS), chat, context)


def _length(order: Order) -> int:
    request, fields = order
    return len(request.prompt) + int(fields["max_tokens"])


def _hand_over(delta: CompletionOutput, job: Job) -> None:
    for token in delta.token_ids:
        job.append(token)
    if delta.finish_reason in ("stop", "length"):
        job.finish(stopped=delta.finish_reason == "stop")
    elif delta.finish_reason:
        job.fail(f"vLLM gave up on the sample ({delta.finish_reason}).")


def _completion(request: Request, output: CompletionOutput) -> Completion:
    if output.finish_reason not in ("stop", "length"):
        raise NightschoolError(
            f"vLLM gave up on a sample ({output.finish_reason}). The stage's log says why."
        )
    scores = zip(output.token_ids, output.logprobs or (), strict=False)
    logprobs = tuple(choices[token].logprob for token, choices in scores)
    return Completion(request, tuple(output.token_ids), logprobs)
