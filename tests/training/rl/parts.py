"""What the tests of RL share, apart from fixtures."""

from pathlib import Path

import torch

from nightschool.config.stages.rl import RlSettings
from nightschool.grading.graders import Graders
from nightschool.training.rl.collector import Collector
from nightschool.training.rl.groups import Experience, Group, Rollout, voted
from nightschool.training.rl.grpo_loss import GrpoTrainer
from nightschool.training.rl.objective.batch import TokenScores
from nightschool.training.rl.objective.objective import Objective
from nightschool.training.rl.problems import RlProblems
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sample
from nightschool.types.trajectory import Trajectory, Turn
from nightschool.types.verdict import Verdict

SHORT = {
    "method": "grpo",
    "select": "uniform",
    "updates": 1,
    "learning_rate": 1e-4,
    "steps": 2,
    "problems_per_step": 8,
    "rollouts": 4,
    "max_tokens": 24,
}


class WithRoomToSpare(GrpoTrainer):
    """For tests of the loss alone, outside `train`, which would have estimated the memory."""

    def _fits(self, rows):
        return True


class Killed(Checkpoints):
    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == 3 * args.logging_steps:
            raise KeyboardInterrupt
        super().on_step_end(args, state, control)


def weights(model):
    return torch.cat([parameter.flatten() for parameter in model.parameters()])


graders = Graders(Path())


def group(answers, reference="1", lengths=None, question="?"):
    """`-` gives no answer, `cut` is right but cut off, and on `?` the grader fails."""
    problem = Problem(question, reference)

    def rollout(answer, length):
        text = {"-": "", "cut": "\\boxed{1}"}.get(answer, f"\\boxed{{{answer}}}")
        verdict = (
            Verdict(0, "?", "", failed=True) if answer == "?" else graders.grade(problem, text)
        )
        sample = Sample((0,) * length, text, "length" if answer == "cut" else "stop")
        return Rollout.of(Trajectory(problem, (), (Turn(sample),), text), verdict)

    return voted(Group(problem, list(map(rollout, answers.split(), lengths or [1] * 99))), graders)


class ByHand:
    """An objective over hand-made groups, whose every token has the log-probability `logprob`."""

    logprob = -1.0

    def __init__(self, measured=(), chat=None, **changes):
        settings = RlSettings.model_validate({"format_reward": 0.0} | changes)
        train_set = RlProblems([], dict(measured))
        self.collector = Collector(train_set, None, graders, None, settings, 0)
        self.objective = Objective(settings, train_set, chat, graders, Path.cwd())

    def score(self, rows, reference):
        value = -2.0 if reference else self.logprob
        return [TokenScores(*[[value] * len(row.completion)] * 2) for row in rows]

    def rows(self, *groups, step=0):
        experience = Experience(list(map(self.collector.to_train_on, groups)), list(groups), [], 0)
        return [row for rows in self.objective.rows(experience, step, self.score) for row in rows]

    def __call__(self, *groups, step=0):
        return [row.advantages[0] for row in self.rows(*groups, step=step)]
