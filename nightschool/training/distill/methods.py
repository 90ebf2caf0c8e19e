"""What a student learns from under each `distill.method`, and by which trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from transformers import PreTrainedModel

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.compression import DistillSettings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems, read_rows, trace_row
from nightschool.grading.graders import Graders
from nightschool.models.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import choose_device, compute_dtype
from nightschool.models.io import load_model
from nightschool.models.vocabulary import check_student
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import Policy, open_policy
from nightschool.rollouts.rejection_sampling import teacher_trace
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.training.distill.logits import DistillationTrainer
from nightschool.training.distill.on_policy import distill_on_policy, fitting_problems
from nightschool.training.sft import fine_tune
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.completions import CompletionTrainer
from nightschool.training.trainer.examples import Example, encode, fitting_examples
from nightschool.training.trainer.loop import History
from nightschool.types.problem import Problem


def right_answers(
    teacher: Policy[Any],
    graders: Graders,
    problems: Sequence[Problem],
    settings: DistillSettings,
    seed: int,
) -> dict[str, dict[str, str]]:
    """The teacher's traces by problem id: its greedy answer, or else its first right sample."""
    answers: dict[str, dict[str, str]] = {}
    for temperature, samples in ((0.0, 1), (settings.temperature, settings.retries)):
        unsolved = [each for each in problems if each.labelled and each.id not in answers]
        decoding = Decoding(temperature=temperature, max_tokens=settings.max_tokens)
        groups = teacher.sample(unsolved, decoding, seed, samples=samples)
        for problem, group in zip(unsolved, graded(groups, graders, lenient=False), strict=True):
            for trajectory in group:
                if trace := teacher_trace(trajectory, min_tokens=0):
                    answers.setdefault(problem.id, trace_row(problem, trace.response, trace.origin))
    return answers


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
    """Token sequences like those the student will write, on which pruning ranks the layers."""

    @abstractmethod
    def teach(self, student: PreTrainedModel, checkpoints: Checkpoints) -> History: ...


class _Supervised(DistillMethod):
    def __init__(
        self, setup: DistillSetup, chat: ChatFormat, traces: Sequence[Mapping[str, Any]]
    ) -> None:
        self.setup, self.chat = setup, chat
        self.material: list[Example] = fitting_examples(
            traces, chat, setup.settings.max_length, "distill"
        )
        self.calibration = [example["input_ids"] for example in self.material]
        self.counts = {"traces": len(self.material), "too_long": len(traces) - len(self.material)}

    def trainer(self) -> Any:
        return CompletionTrainer

    def teach(self, student: PreTrainedModel, checkpoints: Checkpoints) -> History:
        how = self.setup.settings, self.setup.runtime, self.setup.seed
        return fine_tune(student, self.chat, self.material, *how, self.trainer(), checkpoints)


class FromLogits(_Supervised):
    def __init__(self, setup: DistillSetup) -> None:
        super().__init__(setup, setup.shared_chat(), read_rows(setup.workspace.traces))

    def trainer(self) -> Any:
        return partial(DistillationTrainer, self.setup.load_teacher(), self.setup.settings)


class FromText(_Supervised):
    def __init__(self, setup: DistillSetup) -> None:
        problems = read_problems(setup.workspace.split("train"))
        with (
            open_graders(setup.workspace, setup.runtime) as graders,
            open_policy(setup.workspace, setup.teacher, setup.prompt, setup.runtime) as teacher,
        ):
            own = right_answers(teacher, graders, problems, setup.settings, setup.seed)
        traces = {trace["id"]: trace for trace in read_rows(setup.workspace.traces)} | own
        chat = load_chat(setup.workspace.root, setup.student, setup.prompt)
        super().__init__(setup, chat, [traces[problem] for problem in sorted(traces)])
        self.counts["from_teacher"] = len(own)


class OnPolicy(DistillMethod):
    def __init__(self, setup: DistillSetup) -> None:
        self.setup, self.chat = setup, setup.shared_chat()
        problems = read_problems(setup.workspace.split("train"))
        self.problems = fitting_problems(problems, self.chat, setup.settings)
        self.material = prompts = [self.chat.prompt(each.messages) for each in self.problems]
        self.counts = {"problems": len(prompts), "too_long": len(problems) - len(prompts)}
        traces = [encode(trace, self.chat) for trace in read_rows(setup.workspace.traces)]
        longest = setup.settings.max_length
        self.calibration = [trace["input_ids"][:longest] for trace in traces] or prompts

    def teach(self, student: PreTrainedModel, checkpoints: Checkpoints) -> History:
        teacher = self.setup.load_teacher()
        how = self.setup.settings, self.setup.runtime, self.setup.seed
        return distill_on_policy(student, teacher, self.chat, self.problems, *how, checkpoints)


METHODS: dict[str, Callable[[DistillSetup], DistillMethod]] = {
    "logits": FromLogits,
    "text": FromText,
    "on_policy": OnPolicy,
}
