"""For `nightschool rehearse`: how fast the engine samples from one model, at its full batch size.

A stage on a few rows cannot show that. Most of its time goes to loading, and its batches are
nearly empty. Each rate here is the difference between two calls, so that it holds neither.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter

from nightschool.cluster.nodes import survey
from nightschool.cluster.placement import lay_out
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.records import read_record, write_manifest
from nightschool.core.workspace import Workspace
from nightschool.engines.choose_engine import start_engine
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.types.sampling import Engine, Request, Sampling

ENOUGH_SECONDS = 0.75
"""The work grows until it takes this much longer than the least work does."""

MOST_PROMPTS = 512


@dataclass(frozen=True)
class _Work:
    seconds: float
    steps: int
    """Decoding steps: the length of the longest sample."""
    tokens: int


def run(workspace: Workspace, stage: str, runtime: RuntimeSettings) -> None:
    """The pin gives the model, the mean `prompt`, the `contexts` to decode at and a `text`."""
    asked = read_record(workspace.pin(stage))
    checkpoint = Checkpoint(**asked["model"])
    chat = ChatFormat.load(checkpoint, system="")
    words = chat.template.encode(asked["text"])
    workers = 1
    if runtime.ray_address:  # One worker is timed, since the others do the same beside it.
        layout = lay_out(survey(runtime), runtime)
        alone = runtime.cluster.model_copy(update={"workers": 1, "threads": layout.threads})
        workers, runtime = layout.workers, runtime.model_copy(update={"cluster": alone})
    engine = start_engine(checkpoint, chat, runtime)
    draw, prompt, limit = _drawing(engine, words), asked["prompt"], asked["max_tokens"]

    draw(1, prompt, 2, 2)  # The first call also warms the engine up.
    single = _growth(partial(draw, 1, prompt, 1), limit)
    step = single.seconds / max(1, single.steps)
    rows = []
    for context in asked["contexts"]:
        full = _growth(partial(draw, 1, context, runtime.batch_size), limit)
        rows.append(max(0.0, full.seconds - step * full.steps) / max(1, full.tokens - full.steps))
    read = _growth(lambda prompts: draw(prompts, prompt, 1, 1), MOST_PROMPTS)
    write_manifest(
        workspace.output(stage),
        {"workers": workers},
        step=step,
        rows=list(zip(asked["contexts"], rows, strict=True)),
        prefill=read.seconds / max(1, read.tokens * prompt),
    )


def _drawing(engine: Engine, words: Sequence[int]) -> Callable[[int, int, int, int], _Work]:
    seeded = random.Random(0)

    def draw(prompts: int, length: int, samples: int, max_tokens: int) -> _Work:
        # No prompt is like an earlier one, so no cache of prefixes can answer for the engine.
        fresh = (tuple(seeded.choices(words, k=length)) for _ in range(prompts))
        requests = [Request(prompt, index) for prompt in fresh for index in range(samples)]
        started = perf_counter()
        lengths = [s.length for _, s in engine.generate(requests, Sampling(max_tokens, 1.0))]
        return _Work(perf_counter() - started, max(lengths), sum(lengths))

    return draw


def _growth(work: Callable[[int], _Work], most: int) -> _Work:
    """How much more some size of `work`, of up to `most`, takes than the size 1."""
    least, size = work(1), 4
    best = _Work(0.0, 0, 0)
    while True:
        more = work(min(size, most))
        extra = more.seconds - least.seconds
        if more.tokens - least.tokens > best.tokens:  # A sample may have ended early.
            best = _Work(max(0.0, extra), more.steps - least.steps, more.tokens - least.tokens)
        if size >= most or (extra >= ENOUGH_SECONDS and best.tokens):
            return best
        size = round(size * min(8, max(2, 1.2 * ENOUGH_SECONDS / max(extra, 1e-3))))
