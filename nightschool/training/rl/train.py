"""RL with verifiable rewards, from a model and a set of problems to a trained model."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, TrainerCallback

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.core.console import say
from nightschool.core.workspace import Workspace
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.rollouts.environments.context import longest_prompt
from nightschool.rollouts.search.verifier import Verifier
from nightschool.training.distributed.ranks import directed_by_main
from nightschool.training.distributed.shared_engine import SharedEngine
from nightschool.training.rl.asynchronous.pipeline import Asynchronous
from nightschool.training.rl.best_checkpoint import BestCheckpoint, greedy_accuracy
from nightschool.training.rl.collector import Collector
from nightschool.training.rl.custom_rewards import CustomRewards
from nightschool.training.rl.groups import Experience
from nightschool.training.rl.grpo_loss import GrpoTrainer
from nightschool.training.rl.metrics import (
    RECENT_STEPS,
    REWARD_HACKING,
    diagnose,
    measure,
    reward_hacking,
)
from nightschool.training.rl.objective.amft import Demonstrations
from nightschool.training.rl.objective.batch import Scorer
from nightschool.training.rl.objective.objective import Objective
from nightschool.training.rl.objective.process import ProcessCredit
from nightschool.training.rl.problems import RlProblems
from nightschool.training.rl.rollout_engine import rollout_engine
from nightschool.training.rl.source import ExperienceSource, Synchronous
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.loop import History, UnchangedError, history_of, train
from nightschool.training.trainer.samples import TrainingSample
from nightschool.types.measure import ACCURACY, problem_measure
from nightschool.types.problem import Problem

_STATE = "rl_state.json"


@dataclass(frozen=True)
class RlResult:
    history: History
    dev: list[dict[str, float]]
    kept_step: int
    """The step whose weights the model has. If it is 0, use the starting model in its place."""
    warnings: list[str]


def train_rl(
    model: PreTrainedModel,
    chat: ChatFormat,
    train_set: RlProblems,
    graders: Graders,
    workspace: Workspace,
    settings: RlSettings,
    runtime: RuntimeSettings,
    seed: int,
    checkpoints: Checkpoints | None = None,
    dev: Sequence[Problem] = (),
) -> RlResult:
    """Train `model` in place. The problems of `dev` all have one measure."""
    dev = dev[: settings.dev_problems] if settings.dev_every else ()
    rewards = CustomRewards(workspace, settings.rewards, runtime)
    collector = Collector(train_set, chat, graders, rewards, settings, seed)
    process = None
    if settings.process:
        verifier = Verifier(stage_checkpoint(workspace, "scorer"), runtime)
        process = ProcessCredit(settings.process, verifier, chat)
    objective = Objective(settings, train_set, chat, graders, workspace.root, process)
    on_dev = (longest_prompt(problem, chat, settings.max_tokens) for problem in dev)
    longest = max([collector.longest_prompt, *on_dev])
    window = longest + chat.context_needed(settings.max_tokens)
    callback = RlCallback(collector, objective, dev)

    with ExitStack() as running:

        def build(policy: Any) -> GrpoTrainer:
            trainer = GrpoTrainer(policy, callback, chat, settings, runtime, seed, objective.loss)
            # Beside workers the trainer samples only on dev, which is not worth a vLLM of its own.
            own = runtime.model_copy(update={"engine": "torch"} if settings.asynchronous else {})
            engine = running.enter_context(rollout_engine(model, policy, chat, own, window))
            source: ExperienceSource = Synchronous(collector, engine)
            if settings.asynchronous:
                workers = Asynchronous(collector, model, policy, workspace, runtime, window)
                source = running.enter_context(closing(workers))
            callback.attach(trainer, engine, source)
            return trainer

        try:
            history = train(model, settings, runtime, seed, build, checkpoints)
        except UnchangedError:
            cause = diagnose(history_of(callback.trainer), settings) or "Raise rl.learning_rate."
            raise UnchangedError(f"RL changed no weight. {cause}") from None
    # The start's score alone is no reason to keep the start.
    compared = any(each["step"] for each in callback.best.scores)
    kept_step = callback.best.step if compared else settings.steps
    if not kept_step:
        callback.warn(
            "No step of RL did as well on dev as the model that it started from, so that model is "
            "kept. Try more rl.steps, another rl.learning_rate or a larger dev split."
        )
    key = callback.dev_measure.key
    scores = [{"step": each["step"], key: each["accuracy"]} for each in callback.best.scores]
    return RlResult(history, scores, kept_step, callback.warnings)


class RlCallback(TrainerCallback):
    """Supplies the trainer with rollouts, evaluates on dev, and keeps the run's warnings."""

    def __init__(self, collector: Collector, objective: Objective, dev: Sequence[Problem]) -> None:
        self.collector, self.objective, self.dev = collector, objective, dev
        self.settings, self.updates = collector.settings, collector.settings.updates_per_step
        self.demonstrations = Demonstrations(
            collector.train_set, collector.chat, self.settings, collector.seed
        )
        self.dev_measure = problem_measure(dev[0]) if dev else ACCURACY
        self.warnings: list[str] = []
        self._latest: tuple[int, Experience | None] = -1, None

    def attach(self, trainer: GrpoTrainer, engine: SharedEngine, source: ExperienceSource) -> None:
        self.trainer, self.engine, self.source = trainer, engine, source
        self.best = BestCheckpoint(trainer.model)
        trainer.add_callback(self)

    def rows(self, step: int) -> list[list[TrainingSample]]:
        # If memory runs out while the advantages are computed, the trainer asks again.
        if self._latest[0] != step:
            self._latest = step, self.source.experience(step)
        self.engine.sleep()

        def make(scorer: Scorer) -> tuple[list[list[TrainingSample]], dict[str, float]]:
            experience = self._latest[1]
            assert experience
            rows = self.objective.rows(experience, step, scorer)
            return rows, measure(experience, rows, self.settings, step)

        rows, figures = directed_by_main(make, self.trainer.score)
        self.trainer.note(figures)
        return rows + [[trace] for trace in self.demonstrations.rows(step)]

    def save(self, folder: Path) -> None:
        own = {
            "advantage": self.objective.state,
            "dev": self.best.scores,
            "warnings": self.warnings,
        }
        (folder / _STATE).write_text(json.dumps(self.source.state() | own))
        self.best.save(folder)

    def load(self, folder: Path) -> None:
        state = json.loads((folder / _STATE).read_text())
        self.source.restore(state)
        self.objective.state = state.get("advantage", {})
        self.best.load(folder, state["dev"])
        self.warnings = state["warnings"]

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
            say(f"warning: {warning}")

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.dev and not state.global_step:
            self._evaluate(0)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        step, midway = divmod(state.global_step, self.updates)
        last = step == self.settings.steps
        due = self.dev and not midway and (last or step % self.settings.dev_every == 0)
        if due and (accuracy := self._evaluate(step)) is not None:
            self.trainer.note({self.dev_measure.dev_key: accuracy})

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        history = history_of(self.trainer)
        recent = history[-RECENT_STEPS:]
        long_enough = len(recent) == min(RECENT_STEPS, self.settings.steps)
        if long_enough and (fault := diagnose(recent, self.settings)):
            self.warn(fault)
        warned = any(each.startswith(REWARD_HACKING) for each in self.warnings)
        dev = self.best.scores, len(self.dev), self.dev_measure
        if self.best.scores and not warned and (fault := reward_hacking(history, *dev)):
            self.warn(fault)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.best.put_back()

    def _evaluate(self, step: int) -> float | None:
        chat, max_tokens = self.collector.chat, self.settings.max_tokens
        accuracy = self.engine.run_on_main(
            lambda each: greedy_accuracy(each, chat, self.collector.graders, self.dev, max_tokens)
        )
        if accuracy is None:
            self.warn(
                f"The grader decided no answer on dev at step {step}, so that was not compared."
            )
            return None
        self.best.enter(step, accuracy)
        say(f"step {step}: {accuracy:.1%} of {self.dev_measure.problems(len(self.dev), 'dev')}")
        return accuracy
