"""SFT's checks of loss and accuracy on the dev split, and keeping the weights that did best."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from transformers import PreTrainedModel, TrainerCallback

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import SftSettings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.data.tables import problem_row
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.rollouts.rejection_sampling import demonstrations, worked_solutions
from nightschool.rollouts.tools.chat_template import ToolChat
from nightschool.training.distributed.ranks import is_main_process
from nightschool.training.rl.best_checkpoint import BestCheckpoint, greedy_accuracy
from nightschool.training.rl.rollout_engine import rollout_engine
from nightschool.training.trainer.completions import CompletionTrainer
from nightschool.training.trainer.examples import Example, examples_of
from nightschool.types.measure import LOSS, by_measure, problem_measure
from nightschool.types.problem import Problem

_SCORES = "dev_scores.json"


@dataclass(frozen=True)
class DevSet:
    problems: Sequence[Problem]
    """What is sampled and graded. All have one measure."""
    examples: Sequence[Example]
    """What the loss is taken on: those problems' worked solutions, and any demonstrations."""

    @classmethod
    def of(
        cls, dev: Sequence[Problem], chat: ChatFormat, graders: Graders, settings: SftSettings
    ) -> Self:
        """A problem with only an answer has no loss, as that would favour a model that guesses."""
        parts = {each: part[: settings.dev_problems] for each, part in by_measure(dev).items()}
        problems = next((part for measure, part in parts.items() if measure.is_share), [])
        toolbox = chat.toolbox if isinstance(chat, ToolChat) else None
        with graders:
            solved = worked_solutions(problems, graders, toolbox).items()
        rows = [trace.row(each) for each, trace in solved if trace]
        rows += demonstrations(parts.get(LOSS, ()))
        encoded = (each for row in rows for each in examples_of(row, chat))
        examples = [each for each in encoded if len(each["input_ids"]) <= settings.max_length]
        if not problems and not examples:
            raise InputError(
                "sft.dev_every is set, and the dev split has no problem to grade and no "
                "demonstration within sft.max_length. Enlarge dev, or set sft.dev_every=null."
            )
        if not examples and settings.keep == "loss":
            raise InputError(
                "sft.keep is loss, and no dev problem has a worked solution within sft.max_length "
                "to take a loss on. Set sft.keep=accuracy."
            )
        return cls(problems, examples)

    def key(self) -> object:
        """What the kept weights depend on, for the key of the checkpoints."""
        return [*map(problem_row, self.problems)], self.examples


class DevChecks(TrainerCallback):
    """A callback that logs the dev figures with their step, and ends with the best weights."""

    def __init__(
        self,
        dev: DevSet,
        chat: ChatFormat,
        graders: Graders,
        settings: SftSettings,
        runtime: RuntimeSettings,
    ) -> None:
        self._dev, self._chat, self._graders, self._settings = dev, chat, graders, settings
        # vLLM would hold memory all through training for the sake of a few batches.
        self._runtime = runtime.model_copy(update={"engine": "torch"})
        self.kept_step = 0

    def attach(self, trainer: CompletionTrainer, model: PreTrainedModel) -> None:
        self._trainer, self._model = trainer, model
        self._best = BestCheckpoint(trainer.model, "merit")
        # This comes before `Checkpoints`, which marks a folder complete once it has been saved.
        trainer.add_callback(self)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step:
            folder = _checkpoint(args, state)
            self._best.load(folder, json.loads((folder / _SCORES).read_text()))

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if is_main_process():
            folder = _checkpoint(args, state)
            (folder / _SCORES).write_text(json.dumps(self._best.scores))
            self._best.save(folder)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        step, every, keep = state.global_step, self._settings.dev_every, self._settings.keep
        if step % (every or state.max_steps) and step < state.max_steps:
            return
        # A judge or a plug-in may draw from the generators that training's dropout uses.
        with torch.random.fork_rng([args.device] if args.device.type == "cuda" else []):
            loss, accuracy = self._check(step)
        # The first step of a warm-up has a rate of zero, and leaves the model untrained.
        score = accuracy if keep == "accuracy" and self._dev.problems else -loss
        if keep != "last" and score is not None and (step > 1 or not args.warmup_steps):
            self._best.enter(step, score)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._best.put_back()
        self.kept_step = self._best.step if self._best.scores else state.global_step
        say(f"Keeping the weights of step {self.kept_step} of {state.global_step}.")

    def _check(self, step: int) -> tuple[float, float | None]:
        """Log and return the loss, which is 0 if it cannot be measured, and any accuracy."""
        loss, accuracy, said = 0.0, None, []
        if examples := self._dev.examples:
            loss = self._trainer.mean_loss(examples)
            self._trainer.note({"dev_loss": loss})
            said.append(f"dev loss {loss:.4f}")
        if (problems := self._dev.problems) and (accuracy := self._accuracy()) is None:
            said.append("the grader decided no answer on dev")
        elif accuracy is not None:
            measure = problem_measure(problems[0])
            self._trainer.note({measure.dev_key: accuracy})
            said.append(f"{accuracy:.1%} of {measure.problems(len(problems), 'dev')}")
        say(f"step {step}: {', '.join(said)}")
        return loss, accuracy

    def _accuracy(self) -> float | None:
        chat, settings, policy = self._chat, self._settings, self._trainer.model
        asked = self._dev.problems, settings.dev_max_tokens
        # The graders are closed each time, because training needs the memory of any judge.
        with (
            self._graders as graders,
            rollout_engine(self._model, policy, chat, self._runtime, settings.max_length) as engine,
        ):
            return engine.run_on_main(
                lambda each: greedy_accuracy(each, chat, graders, *asked, grades_cut_off=True)
            )


def _checkpoint(args: Any, state: Any) -> Path:
    return Path(args.output_dir, f"checkpoint-{state.global_step}")
