"""What a student learns from under each `distill.method`, and by which trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from transformers import PreTrainedModel

from nightschool.config.compression import DistillSettings
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.sampling import Decoding
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems, read_rows
from nightschool.grading.registry import dismiss_judges
from nightschool.models.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.device import choose_device, compute_dtype
from nightschool.models.io import load_model
from nightschool.models.vocabulary import check_student
from nightschool.rollouts.policy import Policy
from nightschool.rollouts.rejection_sampling import teacher_trace
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.training.distill.logits import DistillationTrainer
from nightschool.training.distill.on_policy import distill_on_policy, fitting_prompts
from nightschool.training.sft import CompletionTrainer, fine_tune
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.examples import Example, encode, fitting_examples
from nightschool.training.trainer.loop import History
from nightschool.types.problem import Problem


def right_answers(
    teacher: Policy, problems: Sequence[Problem], settings: DistillSettings, seed: int
) -> dict[str, dict[str, str]]:
    """By the problem's id: the greedy answer, or where that is wrong, the first right sample."""
    answers: dict[str, dict[str, str]] = {}
    for temperature, samples in ((0.0, 1), (settings.temperature, settings.retries)):
        unsolved = [each for each in problems if each.labelled and each.id not in answers]
        decoding = Decoding(temperature=temperature, max_tokens=settings.max_tokens)
        for group in teacher.attempt(unsolved, decoding, seed, lenient=False, samples=samples):
            for attempt in group:
                if trace := teacher_trace(attempt.sample, attempt.verdict, min_tokens=0):
                    row = {"question": attempt.problem.question, "response": trace.response}
                    answers.setdefault(attempt.problem.id, row)
    return answers


@dataclass(frozen=True)
class DistillSetup:
    workspace: Workspace
    teacher: Checkpoint
    student: Checkpoint
    """The teacher itself, if that is to be pruned."""
    settings: DistillSettings
    prompt: PromptSettings
    runtime: RuntimeSettings
    seed: int

    def shared_chat(self) -> ChatFormat:
        """The teacher's, which a student with the same token ids takes on."""
        if self.student != self.teacher:
            check_student(self.student, self.teacher)
        return load_chat(self.workspace.root, self.teacher, self.prompt)

    def load_teacher(self) -> PreTrainedModel:
        device = choose_device(self.runtime)
        return load_model(self.teacher, device, compute_dtype(device))


class DistillMethod(ABC):
    """Made before the student is loaded, so any sampling has the device to itself."""

    chat: ChatFormat
    counts: dict[str, int]
    material: Sequence[object]
    """All that the training depends on, beside the models and the settings."""
    calibration: Sequence[Sequence[int]]
    """Text of the kind that the student will write, on which to weigh its layers."""

    @abstractmethod
    def teach(self, student: PreTrainedModel, checkpoints: Checkpoints) -> History: ...


class _Supervised(DistillMethod):
    def __init__(
        self, room: DistillSetup, chat: ChatFormat, traces: Sequence[Mapping[str, Any]]
    ) -> None:
        self.room, self.chat = room, chat
        self.material: list[Example] = fitting_examples(
            traces, chat, room.settings.max_length, "distill"
        )
        self.calibration = [example["input_ids"] for example in self.material]
        self.counts = {"traces": len(self.material), "too_long": len(traces) - len(self.material)}

    def trainer(self) -> Any:
        return CompletionTrainer

    def teach(self, student: PreTrainedModel, checkpoints: Checkpoints) -> History:
        how = self.room.settings, self.room.runtime, self.room.seed
        return fine_tune(student, self.chat, self.material, *how, self.trainer(), checkpoints)


class FromLogits(_Supervised):
    def __init__(self, room: DistillSetup) -> None:
        super().__init__(room, room.shared_chat(), read_rows(room.workspace.traces))

    def trainer(self) -> Any:
        return partial(DistillationTrainer, self.room.load_teacher(), self.room.settings)


class FromText(_Supervised):
    def __init__(self, room: DistillSetup) -> None:
        teacher = Policy(room.workspace, room.teacher, room.prompt, room.runtime)
        problems = read_problems(room.workspace.split("train"))
        own = right_answers(teacher, problems, room.settings, room.seed)
        dismiss_judges()
        traces = {trace["id"]: trace for trace in read_rows(room.workspace.traces)} | own
        chat = load_chat(room.workspace.root, room.student, room.prompt)
        super().__init__(room, chat, [traces[problem] for problem in sorted(traces)])
        self.counts["from_teacher"] = len(own)


class OnPolicy(DistillMethod):
    def __init__(self, room: DistillSetup) -> None:
        self.room, self.chat = room, room.shared_chat()
        questions = [each.question for each in read_problems(room.workspace.split("train"))]
        self.material = self.prompts = fitting_prompts(questions, self.chat, room.settings)
        self.counts = {
            "problems": len(self.prompts),
            "too_long": len(questions) - len(self.prompts),
        }
        traces = [encode(trace, self.chat) for trace in read_rows(room.workspace.traces)]
        longest = room.settings.max_length
        self.calibration = [trace["input_ids"][:longest] for trace in traces] or self.prompts

    def teach(self, student: PreTrainedModel, checkpoints: Checkpoints) -> History:
        teacher = self.room.load_teacher()
        how = self.room.settings, self.room.runtime, self.room.seed
        return distill_on_policy(student, teacher, self.chat, self.prompts, *how, checkpoints)


METHODS: dict[str, Callable[[DistillSetup], DistillMethod]] = {
    "logits": FromLogits,
    "text": FromText,
    "on_policy": OnPolicy,
}
