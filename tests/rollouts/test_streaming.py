import tracemalloc
from dataclasses import replace

import pytest

from nightschool.config.stages.sampling import Decoding
from nightschool.engines.cache import CachedEngine
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.policy import Policy
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.rollouts.streaming import Rollouts
from nightschool.rollouts.verdict_cache import VerdictCache
from nightschool.types.message import as_turns
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sample
from nightschool.types.verdict import Verdict

PROBLEMS = [Problem(f"Problem {n}?", str(n % 3)) for n in range(10)]


class Counting:
    """Answers with the sample's index, last request first. Every fifth sample is cut off."""

    def __init__(self):
        self.batches = []

    def generate(self, requests, sampling):
        self.batches.append(len(requests))
        for request in reversed(requests):
            tokens = tuple(range(1000, 1000 + sampling.max_tokens))
            finish = "length" if request.index % 5 == 4 else "stop"
            yield request, Sample(tokens, f"\\boxed{{{request.index}}}", finish)


@pytest.fixture
def engine():
    return Counting()


@pytest.fixture
def rollouts(engine, chat, graders, tmp_path):
    cached = CachedEngine(tmp_path / "samples", "model", lambda: engine)
    return Rollouts(
        policy=Policy(cached, TokenRenderer(chat), dict, lambda: tmp_path),
        graders=graders,
        decoding=Decoding(max_tokens=8),
        seed=0,
        lenient=False,
        summarize=lambda group: [each.verdict.correct for each in group],
        cache=VerdictCache("pin", ()),
    )


@pytest.fixture
def regraded(graders, monkeypatch):
    """The problems that have reached the graders, once for each sample."""
    seen, grade_all = [], graders.grade_all

    def watched(problems, *args, **kwargs):
        seen.extend(problems)
        return grade_all(problems, *args, **kwargs)

    monkeypatch.setattr(graders, "grade_all", watched)
    return seen


def test_batches_give_what_one_batch_does(rollouts, engine, graders, tmp_path, monkeypatch):
    monkeypatch.setattr("nightschool.rollouts.policy.EPISODES_AT_ONCE", 8)
    monkeypatch.setattr("nightschool.rollouts.streaming.GRADED_SAMPLES", 2)
    counts = [3, 0, 5, 1, 1, 0, 2, 4, 3, 0]
    streamed = list(replace(rollouts, summarize=list, cache=None).run(iter(PROBLEMS), counts))
    assert engine.batches == [8, 8, 3]
    whole = rollouts.policy.sample(PROBLEMS, rollouts.decoding, 0, samples=counts)
    assert streamed == list(zip(PROBLEMS, graded(whole, graders, lenient=False), strict=True))
    assert not list(tmp_path.glob("*.spool"))


def test_samples_are_not_held_in_memory_whether_drawn_or_cached(rollouts):
    long = replace(rollouts, decoding=Decoding(max_tokens=4000), cache=None)
    list(long.run(PROBLEMS[:1]))
    tracemalloc.start()
    try:
        assert list(long.run(PROBLEMS, 3)) == list(long.run(PROBLEMS, 3))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30 * 4000 * 36 / 2  # A token in a tuple takes 36 bytes.


def test_new_problems_share_a_batch_however_many_known_ones_lie_between(
    rollouts, engine, regraded, monkeypatch
):
    list(rollouts.run(PROBLEMS[1:-1], 3))
    monkeypatch.setattr("nightschool.rollouts.policy.EPISODES_AT_ONCE", 6)
    regraded.clear()
    results = list(rollouts.run(PROBLEMS, 3))
    assert results == [(p, [str(n) == p.answer for n in range(3)]) for p in PROBLEMS]
    assert (engine.batches, regraded) == ([24, 6], [PROBLEMS[0]] * 3 + [PROBLEMS[-1]] * 3)


@pytest.mark.parametrize(
    "change",
    [
        {"lenient": True},
        {"seed": 1},
        {"decoding": Decoding(max_tokens=9)},
        {"examples": as_turns([("One?", "1")])},
        {"as_asked": lambda problem: replace(problem, question="Again?")},
        {"cache": VerdictCache("another pin", ())},
        {"cache": VerdictCache("pin", ("another summary",))},
    ],
)
def test_other_samples_or_other_grading_are_graded_anew(change, rollouts, regraded):
    for each in (rollouts, rollouts, replace(rollouts, **change)):
        list(each.run(PROBLEMS[:1]))
    assert len(regraded) == 2


@pytest.mark.parametrize(
    "change", [{"answer": "1"}, {"grader": "exact"}, {"solution": "So."}, {"extra": {"hash": "2"}}]
)
def test_a_changed_problem_is_graded_anew_on_its_old_sample(change, rollouts, engine, regraded):
    problems = [PROBLEMS[0], replace(PROBLEMS[0], **change)]
    for problem in problems:
        list(rollouts.run([problem]))
    assert (regraded, engine.batches) == (problems, [1])


def test_a_plug_in_is_asked_every_time_since_it_may_read_any_file(rollouts, tmp_path):
    (tmp_path / "own.py").write_text(
        "from pathlib import Path\nfrom nightschool import Verdict\n"
        "def grade(problem, response):\n"
        "    return Verdict(float(Path(__file__).with_name('score').read_text()), None, '')\n"
    )
    problem = Problem("One?", "1", grader="own.py:grade")
    for score in (0, 1):
        (tmp_path / "score").write_text(str(score))
        assert list(rollouts.run([problem])) == [(problem, [bool(score)])]


def test_a_graders_failure_is_not_remembered(rollouts, graders, monkeypatch):
    with monkeypatch.context() as broken:
        verdicts = [Verdict(0.0, None, "no worker", failed=True), Verdict(0.0, "1", "differs")]
        broken.setattr(graders, "grade_all", lambda *_, **__: iter(verdicts))
        assert list(rollouts.run(PROBLEMS[:1], 2)) == [(PROBLEMS[0], [False, False])]
    assert list(rollouts.run(PROBLEMS[:1], 2)) == [(PROBLEMS[0], [True, False])]


def test_damage_never_changes_a_verdict(rollouts, damage, tmp_path):
    right = list(rollouts.run(PROBLEMS, 3))
    for _ in range(20):
        (file,) = (tmp_path / "samples").glob("*.verdicts-pin.sqlite")
        damage(file)
        assert list(rollouts.run(PROBLEMS, 3)) == right


def test_many_cut_off_samples_get_a_warning_on_every_run(rollouts, monkeypatch):
    said = []
    monkeypatch.setattr("nightschool.rollouts.length_warnings.say", said.append)
    named = replace(rollouts, section="merge")
    list(named.run(PROBLEMS[:3], [5, 4, 1]))
    assert not said
    for _ in range(2):
        list(named.run(PROBLEMS, 5))
    first, second = said
    assert first == second
    assert "10 of 50 samples (20%) were cut off at 8 tokens" in first
    assert "Raise merge.max_tokens" in first
