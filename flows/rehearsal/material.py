"""What a rehearsal knows of the data, and the traces that it makes up from that to train on.

A few samples may well hold no right answer, and seldom the longest that the settings allow. So the
trainers get real prompts with responses of the lengths that they will meet.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from statistics import fmean

from nightschool.config.settings import Settings
from nightschool.core.stages import SPLITS
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems
from nightschool.grading.graders import Graders
from nightschool.models.base_model import base_checkpoint
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.tokenizer import light_tokenizer
from nightschool.rollouts.rejection_sampling import own_response, worked_solutions
from nightschool.rollouts.tools.chat_template import with_toolbox
from nightschool.types.problem import Problem

from .rows import Thinning, prompt_characters

MEASURED_PROMPTS = 64
SPARE_TOKENS = 16
"""What a made-up trace leaves of `max_length`, since its text may not encode to the same tokens."""


@dataclass(frozen=True)
class Trace:
    problem: Problem
    response: str
    prompt_tokens: int
    response_tokens: int

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.response_tokens


class Material:
    """The problems that the rehearsal has curated, each of which may stand for several."""

    def __init__(self, workspace: Workspace, settings: Settings, thinning: Thinning) -> None:
        self.settings, self.thinning = settings, thinning
        self.splits = {split: read_problems(workspace.split(split)) for split in SPLITS}
        base = base_checkpoint(workspace, settings)
        plain = ChatFormat.load(base, settings.prompt.system, light_tokenizer(base))
        self.chat = with_toolbox(workspace.root, plain, settings.prompt)
        config = base.config()
        self.window: int = config.get("text_config", config).get("max_position_embeddings", 2**31)
        with Graders(workspace.root) as graders:
            written = {
                each: each.answer if each.is_demonstration else own_response(each, graders)
                for each in self.splits["train"]
                if each.answer
            }
            # An expert's transcript stands in for its episode, which has about as many tokens.
            episodes = [each for each in self.splits["train"] if each.is_episode]
            played = worked_solutions(episodes, graders, None)
            written |= {problem: trace.response for problem, trace in played.items() if trace}
        self.written = {problem: text for problem, text in written.items() if text}
        """The demonstrations and worked solutions."""

    def count(self, split: str, problems: Sequence[Problem] | None = None) -> float:
        """How many problems of the full run these stand for. The default is the whole split."""
        counted = self.splits[split] if problems is None else problems
        return sum(self.thinning.weight(split, problem) for problem in counted)

    def checked(self, split: str) -> list[Problem]:
        return [problem for problem in self.splits[split] if not problem.is_demonstration]

    @cached_property
    def for_the_teacher(self) -> list[Problem]:
        """The training problems that synthesize would ask, on any route."""
        synthesize = self.settings.synthesize
        labelled = [each for each in self.splits["train"] if each.labelled and synthesize.enabled]
        return [p for p in labelled if not (p in self.written and synthesize.solutions == "first")]

    @cached_property
    def prompt_tokens(self) -> float:
        return fmean(
            len(self.chat.prompt(p.messages)) for p in self.splits["train"][:MEASURED_PROMPTS]
        )

    @cached_property
    def question_tokens(self) -> float:
        """The part of a prompt after what all prompts share, which an engine reads only once."""
        opening = self.chat.prompt("?"), self.chat.prompt("A")
        shared = next((n for n, (a, b) in enumerate(zip(*opening, strict=False)) if a != b), 0)
        return max(1.0, self.prompt_tokens - shared)

    def tokens_in(self, text: str) -> int:
        return len(self.chat.template.encode(text))

    def traces(self, taught: Sequence[str], teacher_lengths: Sequence[int]) -> list[Trace]:
        """A trace for each problem that may get one. `taught` are those the teacher wrote."""
        asked, traces = set(self.for_the_teacher), []
        responses, lengths = (
            cycle(taught),
            cycle(teacher_lengths or [self.settings.synthesize.max_tokens]),
        )
        for problem in self.splits["train"]:
            if response := self.written.get(problem):
                traces.append(self._trace(problem, response))
            elif problem in asked:
                response = next(responses, None) or self._filler(problem, next(lengths))
                traces.append(self._trace(problem, response))
        return traces

    def longest(self, traces: Sequence[Trace], max_length: int) -> Trace | None:
        """The longest prompt that fits, with the longest response that the settings allow."""
        room = min(max_length, self.window) - SPARE_TOKENS
        fitting = [trace for trace in traces if trace.prompt_tokens < room]
        if not fitting:
            return None
        trace = max(fitting, key=lambda each: prompt_characters(each.problem))
        allowed = self.settings.synthesize.max_tokens if self.for_the_teacher else 0
        length = min(max(allowed, *(t.response_tokens for t in traces)), room - trace.prompt_tokens)
        return self._trace(trace.problem, self._filler(trace.problem, length))

    def demonstration(self) -> Problem:
        """A made-up demonstration, so that synthesize has a trace however its teacher does."""
        problem = self.splits["train"][0]
        question = f"{problem.question}\nThis is a rehearsal."
        return replace(
            problem, question=question, answer="Done.", solution=None, grader="none", extra={}
        )

    def _trace(self, problem: Problem, response: str) -> Trace:
        prompt = len(self.chat.prompt(problem.messages))
        return Trace(problem, response, prompt, len(self.chat.completion(response)))

    def _filler(self, problem: Problem, tokens: int) -> str:
        words = self.chat.template.encode(self.chat.template.as_text(f"{problem.question}\n"))
        return str(self.chat.tokenizer.decode([*islice(cycle(words), tokens)])).strip() or "?"
