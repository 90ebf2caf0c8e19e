"""A model, asked problems through the sample cache and graded."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.sampling import Decoding
from nightschool.core.console import progress
from nightschool.core.workspace import Workspace
from nightschool.engines.cache import CachedEngine, cache_name
from nightschool.engines.factory import sampled_with, start_engine
from nightschool.grading.registry import grade_all
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.types.problem import Problem
from nightschool.types.sampling import AnyRequest, EngineFor, Request, Sample, Sampling
from nightschool.types.verdict import Verdict


@dataclass(frozen=True)
class GradedSample:
    problem: Problem
    sample: Sample
    verdict: Verdict


def graded(
    problems: Sequence[Problem], groups: Sequence[Sequence[Sample]], *, lenient: bool
) -> list[list[GradedSample]]:
    """`groups` holds each problem's samples."""
    pairs = list(zip(problems, groups, strict=True))
    asked = [problem for problem, group in pairs for _ in group]
    texts = [sample.text for group in groups for sample in group]
    verdicts = grade_all(asked, texts, lenient=lenient)
    return [
        [GradedSample(problem, each, next(verdicts)) for each in group] for problem, group in pairs
    ]


class BasePolicy(ABC, Generic[AnyRequest]):
    engine: CachedEngine[AnyRequest]
    """Gives single turns."""
    responses: EngineFor[AnyRequest]
    """Gives whole responses, with any use of tools."""
    sampled_with: dict[str, str]

    @abstractmethod
    def request(self, question: str, examples: Sequence[tuple[str, str]]) -> AnyRequest:
        """The request for a question's first sample."""

    def attempt(
        self,
        problems: Sequence[Problem],
        decoding: Decoding,
        seed: int,
        *,
        lenient: bool,
        samples: int | Sequence[int] = 1,
        examples: Sequence[tuple[str, str]] = (),
    ) -> list[list[GradedSample]]:
        """Each problem's graded samples. `samples` is one count for all, or a count for each."""
        questions = [problem.question for problem in problems]
        groups = self.draw(questions, decoding, seed, samples=samples, examples=examples)
        return graded(problems, groups, lenient=lenient)

    def draw(
        self,
        questions: Sequence[str],
        decoding: Decoding,
        seed: int,
        *,
        samples: int | Sequence[int] = 1,
        examples: Sequence[tuple[str, str]] = (),
    ) -> list[list[Sample]]:
        counts = [samples] * len(questions) if isinstance(samples, int) else samples
        firsts = [self.request(question, examples) for question in questions]
        groups = [
            [replace(first, index=index) for index in range(count)]
            for first, count in zip(firsts, counts, strict=True)
        ]
        requests = list(dict.fromkeys(request for group in groups for request in group))
        sampling = Sampling(decoding.max_tokens, decoding.temperature, decoding.top_p, seed)
        drawn = {}
        with progress("sampling", len(requests)) as advance:
            for request, sample in self.responses.generate(requests, sampling):
                drawn[request] = sample
                advance(1)
        return [[drawn[request] for request in group] for group in groups]


class Policy(BasePolicy[Request]):
    """For a saved model."""

    def __init__(
        self,
        workspace: Workspace,
        checkpoint: Checkpoint,
        prompt: PromptSettings,
        runtime: RuntimeSettings,
    ) -> None:
        self.chat = load_chat(workspace.root, checkpoint, prompt)
        start = partial(start_engine, checkpoint, self.chat, runtime)
        model = cache_name(checkpoint.content, self.chat.stop_tokens)
        self.engine = CachedEngine(workspace.samples, model, start, self.chat.response)
        self.responses = self.chat.with_tools(self.engine)
        self.sampled_with = sampled_with(runtime)

    def request(self, question: str, examples: Sequence[tuple[str, str]]) -> Request:
        return Request(self.chat.prompt(question, examples))
