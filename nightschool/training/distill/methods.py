"""What a student learns from under each `distill.method`, and by which trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from transformers import PreTrainedModel

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.compression import DistillSettings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.spool import Mapped, Spool, SpooledDict
from nightschool.core.workspace import Workspace
from nightschool.data.training_set import TrainingSet
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import choose_device, compute_dtype
from nightschool.models.io import load_model
from nightschool.models.vocabulary import check_student
from nightschool.models.warm_start import Start
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.length_warnings import warn_of_dropped
from nightschool.rollouts.policy import Policy, open_policy
from nightschool.rollouts.rejection_sampling import Trace, teacher_trace
from nightschool.rollouts.streaming import Rollouts
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.training.distill.logits import DistillationTrainer
from nightschool.training.distill.on_policy import distill_on_policy, fitting_problems
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.completions import CompletionTrainer
from nightschool.training.trainer.examples import Examples, examples_of, fitting_examples
from nightschool.training.trainer.loop import History
from nightschool.types.problem import Problem
from nightschool.types.trajectory import Trajectory

PRUNING_TRACES = 16


def right_answers(
    teacher: Policy[Any],
    graders: Graders,
    problems: Iterable[Problem],
    settings: DistillSettings,
    seed: int,
) -> Iterator[dict[str, str]]:
    """The teacher's traces as rows: its greedy answer, or else its first right sample."""

    def first_right(group: list[Trajectory]) -> Trace | None:
        return next(filter(None, (teacher_trace(each, min_tokens=0) for each in group)), None)

    unsolved: Iterable[Problem] = (each for each in problems if each.labelled)
    for temperature, samples in ((0.0, 1), (settings.temperature, settings.retries)):
        rollouts = Rollouts(
            policy=teacher,
            graders=graders,
            decoding=Decoding(temperature=temperature, max_tokens=settings.max_tokens),
            seed=seed,
            lenient=False,
            summarize=first_right,
            section=None if temperature else "distill",
        )
        left: Spool[Problem] = Spool(teacher.scratch())
        for problem, trace in rollouts.run(unsolved, samples):
            if trace:
                yield trace.row(problem)
            else:
                left.append(problem)
        unsolved = left


@dataclass(frozen=True)
class DistillSetup:
    workspace: Workspace
    teacher: Checkpoint
    student: Checkpoint
    """The model that the student starts from. It is the teacher, if that is to be pruned."""
    settings: DistillSettings
    prompt: PromptSettings
    runtime: RuntimeSettings
    seed: int
    start: Start | None = None

    @cached_property
    def training_set(self) -> TrainingSet:
        return TrainingSet.of(self.workspace, self.start)

    @property
    def is_warm(self) -> bool:
        """Whether the student is an earlier release's."""
        return bool(self.start and self.start.student)

    @property
    def shares_tokens(self) -> bool:
        """Whether the method compares the two models' logits, token by token."""
        return self.settings.method != "text"

    @property
    def tokenizer_source(self) -> Checkpoint:
        """The model whose tokenizer and chat template the student is trained and saved with."""
        return self.teacher if self.shares_tokens else self.student

    def teacher_traces(self) -> tuple[Sequence[Mapping[str, Any]], int]:
        """The traces, with the teacher's right answers in their place, and how many those are."""
        workspace, chosen, from_teacher = self.workspace, self.training_set, 0
        traces = SpooledDict(workspace.scratch(), ((row["id"], row) for row in chosen.traces()))
        with (
            open_graders(workspace, self.runtime) as graders,
            open_policy(workspace, self.teacher, self.prompt, self.runtime) as teacher,
        ):
            for row in right_answers(teacher, graders, chosen.problems(), self.settings, self.seed):
                traces[row["id"]] = row
                from_teacher += 1
        return Mapped(traces.__getitem__, sorted(traces)), from_teacher

    def conversations(self, chat: ChatFormat) -> Iterator[Sequence[int]]:
        """The tokens of each training problem: of its trace, or else of its prompt and answer."""
        traced = set()
        for trace in self.training_set.traces() if self.shares_tokens else self.teacher_traces()[0]:
            traced.add(trace["id"])
            yield from (each["input_ids"] for each in examples_of(trace, chat))
        for problem in self.training_set.problems():
            if problem.id not in traced:
                yield *chat.prompt(problem.messages), *chat.completion(problem.answer)

    def shared_chat(self) -> ChatFormat:
        """The teacher's chat format, after checking that the student has the same token ids."""
        if self.student != self.teacher:
            check_student(self.student, self.teacher)
        return load_chat(self.workspace.root, self.teacher, self.prompt)

    def load_teacher(self) -> PreTrainedModel:
        device = choose_device(self.runtime)
        return load_model(self.teacher, device, compute_dtype(device))


class DistillMethod(ABC):
    """One `distill.method`. Build it before loading the student, as it may sample on the GPU."""

    chat: ChatFormat
    counts: dict[str, int]
    material: Sequence[object]
    """The training data, which is hashed into the key of the training checkpoints."""
    calibration: Sequence[Sequence[int]]
    """A few token sequences like those the student will write, by which pruning ranks."""

    @abstractmethod
    def teach(
        self, student: PreTrainedModel, checkpoints: Checkpoints, callbacks: Sequence[Any] = ()
    ) -> History: ...


class _Supervised(DistillMethod):
    def __init__(
        self, setup: DistillSetup, chat: ChatFormat, traces: Iterable[Mapping[str, Any]], count: int
    ) -> None:
        self.setup, self.chat = setup, chat
        self.material: Examples = fitting_examples(
            traces, chat, setup.settings.max_length, "distill", setup.workspace.scratch()
        )
        self.calibration = [example["input_ids"] for example in self.material[:PRUNING_TRACES]]
        self.counts = {"traces": self.material.traces, "too_long": count - self.material.traces}

    def trainer(self) -> Any:
        return CompletionTrainer

    def teach(
        self, student: PreTrainedModel, checkpoints: Checkpoints, callbacks: Sequence[Any] = ()
    ) -> History:
        how = self.setup.settings, self.setup.runtime, self.setup.seed
        trainer = partial(self.trainer(), callbacks=list(callbacks))
        return fine_tune(student, self.chat, self.material, *how, trainer, checkpoints)


class FromLogits(_Supervised):
    def __init__(self, setup: DistillSetup) -> None:
        chosen = setup.training_set
        super().__init__(setup, setup.shared_chat(), chosen.traces(), chosen.count_traces())

    def trainer(self) -> Any:
        return partial(DistillationTrainer, self.setup.load_teacher(), self.setup.settings)


class FromText(_Supervised):
    def __init__(self, setup: DistillSetup) -> None:
        traces, from_teacher = setup.teacher_traces()
        chat = load_chat(setup.workspace.root, setup.student, setup.prompt)
        super().__init__(setup, chat, traces, len(traces))
        self.counts["from_teacher"] = from_teacher


class OnPolicy(DistillMethod):
    def __init__(self, setup: DistillSetup) -> None:
        self.setup, self.chat = setup, setup.shared_chat()
        train, longest = setup.training_set.problems(), setup.settings.max_length
        # A worked solution may be as long as a trace, and is not used here.
        problems = [replace(problem, solution=None) for problem in train]
        self.problems = fitting_problems(problems, self.chat, setup.settings)
        asked = (
            (p.id, p.extra) if p.is_episode else self.chat.prompt(p.messages) for p in self.problems
        )
        self.material = Spool(setup.workspace.scratch(), asked)
        too_long = len(problems) - len(self.problems)
        self.counts = {"problems": len(self.problems), "too_long": too_long}
        what = "prompts with room for an answer"
        warn_of_dropped(too_long, len(problems), what, "distill", longest)
        traces = islice(setup.training_set.traces(), PRUNING_TRACES)
        examples = (examples_of(trace, self.chat)[0] for trace in traces)
        self.calibration = [each["input_ids"][:longest] for each in examples] or [
            self.chat.prompt(each.messages) for each in self.problems[:PRUNING_TRACES]
        ]

    def teach(
        self, student: PreTrainedModel, checkpoints: Checkpoints, callbacks: Sequence[Any] = ()
    ) -> History:
        teacher = self.setup.load_teacher()
        how = self.setup.settings, self.setup.runtime, self.setup.seed
        with open_graders(self.setup.workspace, self.setup.runtime) as graders:
            return distill_on_policy(
                student, teacher, self.chat, self.problems, *how, checkpoints, callbacks, graders
            )


METHODS: dict[str, Callable[[DistillSetup], DistillMethod]] = {
    "logits": FromLogits,
    "text": FromText,
    "on_policy": OnPolicy,
}
