"""Sampling a model on the training problems, to make the preference pairs of one round."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import PreferSettings
from nightschool.core.errors import InputError
from nightschool.core.spool import Spool
from nightschool.data.difficulty import routed_problems
from nightschool.data.tables import stream_problems
from nightschool.data.training_set import TrainingSet
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import open_policy, sampling_of
from nightschool.rollouts.preference_pairs import Pair, graded_pairs, solution_pairs, step_pairs
from nightschool.rollouts.rejection_sampling import each_worked_solution
from nightschool.rollouts.search.first_error import Bisection
from nightschool.rollouts.streaming import Rollouts
from nightschool.rollouts.tools.chat_template import ToolChat
from nightschool.types.problem import DEMONSTRATIONS, Problem
from nightschool.types.trajectory import Trajectory


@dataclass(frozen=True)
class PairSampler:
    """Makes pairs as `prefer.chosen` says. Every round asks the same problems."""

    training_set: TrainingSet
    chat: ChatFormat
    prefer: PreferSettings
    prompt: PromptSettings
    runtime: RuntimeSettings

    def pairs(self, model: Checkpoint, seed: int) -> Iterator[Pair]:
        workspace, prefer = self.training_set.workspace, self.prefer
        problems = self.training_set.among(self._problems, prefer.batch_size)
        with (
            open_graders(workspace, self.runtime) as graders,
            open_policy(workspace, model, self.prompt, self.runtime) as policy,
        ):
            rollouts = Rollouts(
                policy=policy,
                graders=graders,
                decoding=prefer,
                seed=seed,
                lenient=False,
                summarize=list,
                section="prefer",
                judge_apart=True,
            )
            groups = (group for _, group in rollouts.run(problems, prefer.samples))
            if prefer.chosen == "step":
                sampling = sampling_of(prefer, seed)
                bisection = Bisection(
                    policy.engine, self.chat, graders, sampling, prefer, judge_apart=True
                )
                for _, errors in bisection.run(groups):
                    yield from step_pairs(errors, self.chat, prefer.separator)
            else:
                for group in groups:
                    yield from self._paired(group)

    def _paired(self, group: list[Trajectory]) -> Iterator[Pair]:
        if self.prefer.chosen == "solution":
            return solution_pairs(group, self.chat)
        return graded_pairs(group, self.prefer.longer)

    @cached_property
    def _problems(self) -> Sequence[Problem]:
        workspace = self.training_set.workspace
        routed = routed_problems(workspace, self.prefer.routes, "prefer.routes")
        labelled = Spool(workspace.scratch(), (each for each, _ in routed if each.labelled))
        if self.prefer.chosen != "solution":
            return labelled
        if solved := Spool(workspace.scratch(), self._demonstrations(labelled)):
            return solved
        raise InputError(
            "prefer.chosen is solution, but no training problem is a demonstration, and none on "
            "prefer.routes has a right worked solution. A teacher's traces are not used here. Name "
            "the solutions in columns.solution, or set prefer.chosen=sample."
        )

    def _demonstrations(self, labelled: Sequence[Problem]) -> Iterator[Problem]:
        """Each problem with a right worked solution as a demonstration, and then the data's own."""
        workspace = self.training_set.workspace
        toolbox = self.chat.toolbox if isinstance(self.chat, ToolChat) else None
        with open_graders(workspace, self.runtime) as graders:
            solutions = each_worked_solution(labelled, graders, toolbox)
            for problem, trace in zip(labelled, solutions, strict=True):
                if trace:
                    yield self._demonstration(problem, trace.response)
        for problem in stream_problems(workspace.split("train")):
            if problem.is_demonstration:
                yield self._demonstration(problem, problem.answer)

    def _demonstration(self, problem: Problem, response: str) -> Problem:
        """The problem with the response that SFT trains on as its reply, and nothing to grade."""
        reply = self.chat.as_reply(response) if response == problem.answer else response
        return replace(problem, answer=reply, solution=None, grader=DEMONSTRATIONS, extra={})
