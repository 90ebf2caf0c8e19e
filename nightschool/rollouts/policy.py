"""Opening any model as a policy, whose episodes go through the sample cache."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, Generic, cast

from nightschool.config.endpoint import ServedModel
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.console import progress
from nightschool.core.errors import TransientError
from nightschool.core.hashing import FileHashes
from nightschool.core.nvidia import visible_gpu
from nightschool.core.stages import MODELS
from nightschool.core.versions import PARTS
from nightschool.core.workspace import Workspace
from nightschool.engines.cache import CachedEngine, cache_name
from nightschool.engines.choose_engine import (
    EngineReuse,
    cpu_description,
    has_int8_kernels,
    machine,
    sampled_with,
    start_engine,
)
from nightschool.engines.llama_cpp import llama_server, llama_server_version
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint, named_checkpoint, stage_checkpoint
from nightschool.models.int8.scheme import has_w8a8_layers
from nightschool.models.tokenizer_cache import CachedTokenizer
from nightschool.rollouts.environments.context import longest_prompt
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.renderers import Renderer, ServedRenderer, TokenRenderer
from nightschool.rollouts.tools.chat_template import with_toolbox
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.types.message import Message
from nightschool.types.problem import Problem
from nightschool.types.sampling import AnyRequest, ChatRequest, Engine, Request, Sampling
from nightschool.types.trajectory import Trajectory

EPISODES_AT_ONCE = 16_384

UNKNOWN_PROMPT_TOKENS = 2048
"""The room for a prompt in llama-server's context, where the problems are not known beforehand."""


@dataclass(frozen=True)
class GgufFile:
    """A GGUF file, with what is needed to size llama-server's context and to render prompts."""

    path: Path
    source: Checkpoint
    """The model that it was converted from, whose tokenizer renders the prompts."""
    problems: Sequence[Problem]
    """The problems that it may be asked. The server's context fits the longest."""
    max_tokens: int

    def size(self) -> int:
        return self.path.stat().st_size


ModelReference = str | Checkpoint | GgufFile | ServedModel
"""A string is a stage's name if it is one of `MODELS`, and otherwise a folder or a hub name."""


@dataclass(frozen=True)
class Policy(Generic[AnyRequest]):
    """A model with its system message and tools. It is loaded only if a sample is not cached."""

    engine: CachedEngine[AnyRequest]
    renderer: Renderer[AnyRequest]
    sampled_with: Callable[[], dict[str, str]]
    """Describes the engine and the device for a manifest. Call it after sampling."""
    scratch: Callable[[], Path]
    """Gives a folder for samples that wait to be graded."""
    on_cluster: bool = False

    @property
    def episodes_at_once(self) -> int:
        """How many episodes to give the engine at a time: many times what it runs at once.

        An episode with tools holds its earlier turns in memory, so there are fewer of those.
        """
        return EPISODES_AT_ONCE * (8 if self.on_cluster else 1) // (8 if self.renderer.tools else 1)

    def sample(
        self,
        problems: Sequence[Problem],
        decoding: Decoding,
        seed: int,
        *,
        samples: int | Sequence[int] = 1,
        examples: Sequence[Message] = (),
        graders: Graders | None = None,
    ) -> list[list[Trajectory]]:
        """Each problem's trajectories. `samples` is one count for all, or a count for each.

        They are all held in memory. `Rollouts` samples any number of problems. `graders` open
        the environments that problems name.
        """
        counts = [samples] * len(problems) if isinstance(samples, int) else samples
        episodes = [
            Episode(problem, index, examples)
            for problem, count in zip(problems, counts, strict=True)
            for index in range(count)
        ]
        sampling = sampling_of(decoding, seed)
        with progress("sampling", len(episodes)) as advance:
            trajectories = run_episodes(
                self.engine,
                self.renderer,
                episodes,
                sampling,
                graders,
                on_finish=partial(advance, 1),
            )
        remaining = iter(trajectories)
        return [list(islice(remaining, count)) for count in counts]

    def machine(self) -> str:
        """Describes this machine's processor and GPU. Call it after sampling."""
        return cast(str, self.engine.recorded(("machine", _host()), machine))


def sampling_of(decoding: Decoding, seed: int) -> Sampling:
    return Sampling(decoding.max_tokens, decoding.temperature, decoding.top_p, seed)


@contextmanager
def open_policy(
    workspace: Workspace,
    model: ModelReference,
    prompt: PromptSettings,
    runtime: RuntimeSettings,
    reuse: EngineReuse | None = None,
    *,
    int8: bool = False,
) -> Iterator[Policy[Any]]:
    """Open a model as a policy. Leaving the context frees its engine, unless `reuse` keeps it.

    With `int8`, a checkpoint is rounded to int8 as it loads, and has a sample cache of its own.
    """
    if isinstance(model, str):
        model = (stage_checkpoint if model in MODELS else named_checkpoint)(workspace, model)
    with ExitStack() as stack:
        policy: Policy[Any]
        if isinstance(model, ServedModel):
            policy = _served(workspace, model, prompt, runtime)
        elif isinstance(model, GgufFile):
            chat = _cached_chat(workspace, model.source, prompt, stack)
            policy = _gguf(workspace, model, chat, runtime, stack)
        else:
            model = model.with_images(workspace.images)
            chat = _cached_chat(workspace, model, prompt, stack)
            policy = _saved(workspace, model, chat, runtime, reuse, int8=int8)
        with closing(policy.engine):
            yield policy


def _saved(
    workspace: Workspace,
    checkpoint: Checkpoint,
    chat: ChatFormat,
    runtime: RuntimeSettings,
    reuse: EngineReuse | None,
    *,
    int8: bool,
) -> Policy[Request]:
    check = _watching(
        [] if checkpoint.revision else Path(checkpoint.location).glob("*.safetensors")
    )

    def start() -> Engine:
        # An engine only decodes and stops, for which it needs the real tokenizer and no tools.
        plain = ChatFormat.load(checkpoint, chat.system)
        if int8:
            return check(start_engine(checkpoint, plain, runtime, int8=True))
        return check((reuse or start_engine)(checkpoint, plain, runtime))

    def cached(*arithmetic: object) -> CachedEngine[Request]:
        name = cache_name(checkpoint.content, chat.stop_tokens, *arithmetic)
        return CachedEngine(workspace.samples, name, start, chat.response)

    placement = runtime.model_dump(
        mode="json", include={"engine", "device", "ray_address", "cluster"}
    )
    key = "sampled with", placement, _host(), find_spec("vllm") is not None
    engine = cached()
    if int8:
        engine = cached("rounded to int8", PARTS["int8 kernels"].version)
    elif has_w8a8_layers(checkpoint):
        # The kernels do not give the samples that simulated rounding gives. Whether they would run
        # is remembered, since finding out imports torch.
        conditions = "int8 kernels", key, visible_gpu(), version("torch")
        if engine.recorded(conditions, partial(has_int8_kernels, runtime)):
            engine = cached("int8 kernels", PARTS["int8 kernels"].version)
    describe = partial(engine.recorded, key, partial(sampled_with, runtime))
    return Policy(
        engine, TokenRenderer(chat), describe, workspace.scratch, bool(runtime.ray_address)
    )


def _gguf(
    workspace: Workspace,
    file: GgufFile,
    chat: ChatFormat,
    runtime: RuntimeSettings,
    stack: ExitStack,
) -> Policy[Request]:
    check = _watching([file.path])

    def start() -> Engine:
        lengths = (longest_prompt(each, chat, file.max_tokens) for each in file.problems)
        window = max(lengths, default=UNKNOWN_PROMPT_TOKENS) + chat.context_needed(file.max_tokens)
        return check(stack.enter_context(llama_server(file.path, chat, runtime, window)))

    name = cache_name(FileHashes(workspace.state)(file.path), chat.stop_tokens)
    engine = CachedEngine(workspace.samples, name, start, chat.response)
    description = {"engine": f"llama.cpp {llama_server_version()}"}
    return Policy(engine, TokenRenderer(chat), description.copy, workspace.scratch)


def _served(
    workspace: Workspace, served: ServedModel, prompt: PromptSettings, runtime: RuntimeSettings
) -> Policy[ChatRequest]:
    # Imported late, because the API's client is slow to import and most runs have no served model.
    from nightschool.engines.openai.cached import CachedEndpoint

    engine = CachedEndpoint(
        workspace.samples / "served", served, runtime.endpoint, workspace.images
    )
    toolbox = Toolbox.load(workspace.root, prompt.tools) if prompt.tools else None
    renderer = ServedRenderer(prompt.system, toolbox)
    return Policy(engine, renderer, lambda: {"engine": "endpoint"}, workspace.scratch)


def _cached_chat(
    workspace: Workspace, checkpoint: Checkpoint, prompt: PromptSettings, stack: ExitStack
) -> ChatFormat:
    tokenizer: Any = stack.enter_context(closing(CachedTokenizer(workspace.samples, checkpoint)))
    chat = ChatFormat.load(checkpoint, prompt.system, tokenizer)
    return with_toolbox(workspace.root, chat, prompt)


def _watching(weights: Iterable[Path]) -> Callable[[Engine], Engine]:
    """A check that an engine, which starts later, has loaded these files as they are now.

    A run may replace a stage's model while `compare` or `ask` has it open. The new model's samples
    would then be cached as the old one's.
    """
    written = {file: file.stat().st_mtime_ns for file in weights}

    def check(engine: Engine) -> Engine:
        for file, then in written.items():
            if not file.exists() or file.stat().st_mtime_ns != then:
                raise TransientError(
                    f"{file} was replaced while it was in use, as by a run. Try again."
                )
        return engine

    return check


def _host() -> tuple[str, str | None]:
    """A key that identifies this machine's hardware, computed without importing torch."""
    return cpu_description(), os.environ.get("CUDA_VISIBLE_DEVICES")
