"""The plan, order and arithmetic of timed trials, on a clock that only the engines move."""

from dataclasses import dataclass, field

import pytest

from nightschool.evaluation.trials import (
    TimedModel,
    Times,
    Trial,
    interleaved,
    plan_trials,
    summary,
    typical,
)
from nightschool.types.problem import Problem
from nightschool.types.sampling import Request, Sample, Sampling

PROBLEMS = [Problem(f"Question {number:03}", "") for number in range(100)]


@dataclass
class Machine:
    now: float = 0.0
    calls: list = field(default_factory=list)
    slowness: object = lambda call: 1
    """How many times longer each call takes, by its number."""


@dataclass
class Model:
    """Takes `opening` for a first token and `step` for each other, however large the batch."""

    machine: Machine
    name: str
    length: int
    opening: float
    step: float
    tools = None

    def request(self, messages, prefix=()):
        return Request(tuple(messages[-1].content.encode()))

    def generate(self, requests, sampling):
        machine, length = self.machine, min(self.length, sampling.max_tokens)
        seconds = self.opening + self.step * (length - 1)
        machine.now += seconds * machine.slowness(len(machine.calls))
        machine.calls.append((self.name, len(requests), sampling.max_tokens))
        return iter([(request, Sample((0,) * length, "", "stop")) for request in requests])


def timed(machine, trials=2, **models):
    running = {}
    for name, costs in models.items():
        model = Model(machine, name, *costs)
        running[name] = TimedModel(model, model, Sampling(256, 0), 16, lambda: machine.now)
    plan = [Trial(PROBLEMS[n : n + 1], PROBLEMS[10:12], PROBLEMS[20:28]) for n in range(trials)]
    times = interleaved(running, plan, PROBLEMS[99])
    return summary(times["base"]), summary(times["final"], times["base"])


def test_a_whole_answer_includes_the_prompt_and_the_decoding_rate_does_not():
    base, final = timed(Machine(), base=(101, 0.5, 0.1), final=(21, 0.25, 0.05))
    assert (base["seconds_per_answer"], final["seconds_per_answer"]) == (10.5, 1.25)
    assert (base["tokens_per_answer"], final["tokens_per_answer"]) == (101, 21)
    assert (base["tokens_per_second"], final["tokens_per_second"]) == (10, 20)
    assert (base["throughput"], final["throughput"]) == (8 * 16 / 2, 8 * 16 / 1)
    assert (final["speed_up"], final["speed_up_range"]) == (8.4, [8.4, 8.4])
    assert (final["tokens_per_second_ratio"], final["throughput_ratio"]) == (2, 2)
    assert "speed_up" not in base


def test_the_models_take_turns_after_a_warm_up_that_is_not_timed():
    machine = Machine(slowness=lambda call: 50 if call < 2 else 1)
    base, _ = timed(machine, trials=3, base=(11, 1, 0.1), final=(11, 1, 0.1))
    answers = [name for name, _, limit in machine.calls if limit == 256]
    assert answers == ["base", "final", "final", "base", "base", "final"]
    assert base["seconds_per_answer_range"] == [2, 2]


def test_a_machine_that_steadily_slows_down_gives_equal_models_no_speed_up():
    # The whole answers are calls 2 and 14 for base, and 6 and 10 for the other.
    _, final = timed(Machine(slowness=lambda call: call), base=(11, 1, 0.1), final=(11, 1, 0.1))
    assert (final["speed_up"], final["speed_up_range"]) == (1, [0.3333, 1.4])


def test_a_disturbed_first_token_does_not_pass_for_fast_decoding():
    machine = Machine(slowness=lambda call: 1.9 if call == 7 else 1)
    _, final = timed(machine, base=(11, 1, 0.1), final=(11, 1, 0.1))
    assert machine.calls[7] == ("final", 1, 1)
    assert final["tokens_per_second_range"] == [10, 10]


def test_an_answer_of_one_token_has_a_time_and_no_decoding_rate():
    _, final = timed(Machine(), base=(11, 1, 0.1), final=(1, 0.5, 0.1))
    assert final["speed_up"] == 4
    assert final["tokens_per_second"] is final["tokens_per_second_ratio_range"] is None


def test_a_figure_is_a_ratio_of_sums_and_its_range_is_that_of_the_trials():
    base = [Times(2, 60, 8.0, 58, 5.8, 100, 4.0), Times(2, 20, 4.0, 18, 3.6, 100, 1.0)]
    final = [Times(2, 20, 1.0, 18, 0.9, 100, 2.0), Times(2, 20, 2.0, 18, 0.9, 100, 2.0)]
    figures = summary(final, base)
    assert (figures["seconds_per_answer"], figures["seconds_per_answer_range"]) == (0.75, [0.5, 1])
    assert (figures["speed_up"], figures["speed_up_range"]) == (4, [2, 8])
    assert (figures["throughput_ratio"], figures["throughput_ratio_range"]) == (1.25, [0.5, 2])
    assert figures["tokens_per_second_ratio"] == pytest.approx(20 / (76 / 9.4), abs=1e-3)


def test_the_questions_have_the_mean_length_of_each_models_answers():
    assert typical([[10, 100, 100, 190], [20, 35, 20, 5]], 1) == [2]
    # No answer is near the mean of 150, but a long and a short one together are.
    lengths = [50] * 5 + [250] * 5
    assert sorted(lengths[row] for row in typical([lengths], 4)) == [50, 50, 250, 250]


@pytest.mark.parametrize(("length", "questions"), [(134, 1), (40, 2), (4, 3)])
def test_the_work_is_bounded_and_no_prompt_is_asked_twice(length, questions):
    plan = plan_trials(PROBLEMS, [[length] * 30, [3] * 30], trials=3, batch=16)
    assert [(len(trial.questions), len(trial.batch)) for trial in plan] == [(questions, 16)] * 3
    asked = [problem.id for trial in plan for part in trial for problem in part]
    assert len(asked) == len(set(asked))


def test_few_problems_are_asked_again_and_one_with_no_room_for_an_answer_never():
    plan = plan_trials(PROBLEMS[:3], [[200, 200, 200], [9, 0, 9]], trials=3, batch=16)
    assert [len({problem.id for problem in trial.batch}) for trial in plan] == [2, 2, 2]
    assert all(trial.questions and trial.openings for trial in plan)
    assert PROBLEMS[1] not in [problem for trial in plan for part in trial for problem in part]
    assert plan_trials(PROBLEMS[:2], [[5, 0], [0, 5]], trials=2, batch=16) == []
