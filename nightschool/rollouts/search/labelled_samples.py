"""A policy's graded samples, as the labelled responses that a scorer learns from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nightschool.config.stages.scorer import ScorerSettings
from nightschool.grading.graders import Graders
from nightschool.rollouts.policy import Policy, sampling_of
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.rollouts.search.first_error import Bisection, FirstError
from nightschool.rollouts.streaming import Rollouts
from nightschool.types.problem import Problem
from nightschool.types.sampling import Request
from nightschool.types.steps import LabelledGroup, LabelledResponse, split_steps
from nightschool.types.trajectory import Trajectory


@dataclass(frozen=True)
class LabelledSamples:
    """A sample that was cut off, or that the grader could not decide, is left out."""

    policy: Policy[Request]
    graders: Graders
    settings: ScorerSettings
    seed: int

    def whole(self, problems: Iterable[Problem]) -> Iterator[LabelledGroup]:
        for group in self._groups(problems):
            responses = (LabelledResponse((e.text,), (e.verdict.correct,)) for e in group)
            yield LabelledGroup(group[0].problem.messages, tuple(responses))

    def by_steps(self, problems: Iterable[Problem]) -> Iterator[LabelledGroup]:
        renderer, settings = self.policy.renderer, self.settings
        assert isinstance(renderer, TokenRenderer)
        sampling = sampling_of(settings, self.seed)
        bisection = Bisection(self.policy.engine, renderer.chat, self.graders, sampling, settings)
        for group, errors in bisection.run(self._groups(problems)):
            found = {each.wrong.tokens: each for each in errors}
            responses = (self._steps(each, found.get(each.tokens)) for each in group)
            yield LabelledGroup(group[0].problem.messages, tuple(responses))

    def _steps(self, sample: Trajectory, error: FirstError | None) -> LabelledResponse:
        steps = tuple(split_steps(sample.text, self.settings.separator))
        if sample.verdict.correct:
            return LabelledResponse(steps, (True,) * len(steps))
        return LabelledResponse(steps, error.labels if error else (*[None] * len(steps[1:]), False))

    def _groups(self, problems: Iterable[Problem]) -> Iterator[Sequence[Trajectory]]:
        rollouts = Rollouts(
            policy=self.policy,
            graders=self.graders,
            decoding=self.settings,
            seed=self.seed,
            lenient=False,
            summarize=lambda group: [
                each for each in group if each.finish == "stop" and not each.verdict.failed
            ],
            section="scorer",
        )
        return (group for _, group in rollouts.run(problems, self.settings.samples) if group)
