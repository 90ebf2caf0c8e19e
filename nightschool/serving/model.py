"""A model that is loaded for serving, with the thread on which its engine runs."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import NightschoolError
from nightschool.engines.choose_local_engine import choose_engine
from nightschool.engines.jobs import Job, JobQueue, ServingEngine
from nightschool.engines.llama_cpp import llama_server
from nightschool.engines.torch.engine import TorchEngine
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import choose_device
from nightschool.models.int8.load import load_for_inference
from nightschool.rollouts.policy import UNKNOWN_PROMPT_TOKENS, GgufFile
from nightschool.rollouts.search.plan import SearchPlan
from nightschool.rollouts.search.strategies import Searcher
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.serving.images import RecentImages
from nightschool.serving.text import unsettled_tokens
from nightschool.types.sampling import Request, Sampling

GGUF_SLOTS = 32
"""The most requests that llama.cpp runs at once here. Each of its slots reserves a context."""

_log = logging.getLogger("nightschool.serving")


@dataclass(frozen=True, eq=False)
class LoadedModel:
    name: str
    """What responses call it: a release's id, or else the reference that it was opened by."""
    chat: ChatFormat
    context: int
    max_tokens: int
    """The limit of a reply whose request gives none."""
    unsettled: int
    """How many of a reply's latest tokens are held back from a stream."""
    jobs: JobQueue
    thread: Thread
    search: tuple[SearchPlan, Searcher] | None = None
    """How each reply is searched for, if it is."""
    images: RecentImages | None = None
    """Where requests' images are put, if the model reads any."""


@contextmanager
def load_for_serving(
    name: str,
    model: Checkpoint | GgufFile,
    prompt: PromptSettings,
    root: Path,
    runtime: RuntimeSettings,
    max_tokens: int,
) -> Iterator[LoadedModel]:
    """Load a model and have it answer once. `root` is the folder of its own tools and corpus."""
    with ExitStack() as stack:
        engine: ServingEngine
        images = None
        if isinstance(model, GgufFile):
            chat = load_chat(root, model.source, prompt)
            slots = runtime.model_copy(update={"batch_size": min(runtime.batch_size, GGUF_SLOTS)})
            window = UNKNOWN_PROMPT_TOKENS + chat.context_needed(max_tokens)
            engine = stack.enter_context(llama_server(model.path, chat, slots, window))
        else:
            if model.takes_images():
                images = RecentImages(Path(stack.enter_context(TemporaryDirectory())))
                model = model.with_images(images.store)
            chat = load_chat(root, model, prompt)
            engine = _local_engine(model, chat, runtime)
        yield replace(stack.enter_context(running(name, engine, chat, max_tokens)), images=images)


@contextmanager
def running(
    name: str, engine: ServingEngine, chat: ChatFormat, max_tokens: int
) -> Iterator[LoadedModel]:
    """Run an engine on a thread of its own, once it has shown that it can answer."""
    jobs = JobQueue()

    def run() -> None:
        try:
            engine.serve(jobs)
        except Exception as error:
            _log.exception("The engine of %s has stopped.", name)
            jobs.close(f"it has stopped, after {type(error).__name__}: {error}")

    thread = Thread(target=run, name=f"engine of {name}", daemon=True)
    thread.start()
    try:
        # The last tokens alone, so that even a system message that fills the context is tried.
        prompt = chat.prompt("What is 2 + 3?")[2 - engine.context :]
        jobs.put(trial := Job(Request(prompt), Sampling(2, temperature=0.0)))
        trial.wait()
        if not trial.tokens:
            raise NightschoolError(f"{name} loads, but writes nothing. Serve another model.")
        unsettled = unsettled_tokens(chat)
        yield LoadedModel(name, chat, engine.context, max_tokens, unsettled, jobs, thread)
    finally:
        jobs.close("the server is shutting down.")
        thread.join()


def _local_engine(
    checkpoint: Checkpoint, chat: ChatFormat, runtime: RuntimeSettings
) -> ServingEngine:
    if choose_engine(runtime) == "vllm":
        from nightschool.engines.vllm.local import ServingVllm, start_vllm

        return ServingVllm(start_vllm(checkpoint, chat, runtime, choose_device(runtime)))
    # A thread that has used PyTorch keeps its own OpenMP workers for as long as it lives. Once
    # there are more of those than cores, the engine's fall asleep between operations.
    with ThreadPoolExecutor(1) as loader:
        return loader.submit(_torch_engine, checkpoint, chat, runtime).result()


def _torch_engine(
    checkpoint: Checkpoint, chat: ChatFormat, runtime: RuntimeSettings
) -> TorchEngine:
    device = choose_device(runtime)
    model = load_for_inference(checkpoint, device)
    # On the CPU the weights may be only mapped from their files, which a run may write over.
    for weight in model.parameters():
        if weight.is_cpu:
            weight.data = weight.data.clone()
    return TorchEngine(model, chat, runtime.batch_size)
