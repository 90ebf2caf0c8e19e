"""Search and bisection, over a policy and a scorer whose every reply is scripted."""

from types import SimpleNamespace

import pytest

from nightschool.config.stages.sampling import Steps
from nightschool.config.stages.scorer import SearchSettings
from nightschool.core.errors import InputError
from nightschool.rollouts.episodes import Episode, graded, run_episodes
from nightschool.rollouts.preference_pairs import step_pairs
from nightschool.rollouts.renderers import ServedRenderer, TokenRenderer
from nightschool.rollouts.search.first_error import Bisection
from nightschool.rollouts.search.strategies import Searcher, Strategy, vote
from nightschool.rollouts.search.verifier import Score
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sample, Sampling
from nightschool.types.steps import split_steps
from nightschool.types.verdict import Verdict

PROBLEM = Problem("?", "1")


class Policy:
    """`continuations` gives the replies to each prefix, by the request's index."""

    def __init__(self, chat, continuations):
        self.chat, self.continuations, self.asked = chat, continuations, []

    def generate(self, requests, sampling):
        for request in requests:
            prefix = self.chat.response(request.prompt[len(self.chat.prompt("?")) :])
            self.asked.append(prefix)
            replies = self.continuations(prefix)
            whole = self.chat.completion(replies[request.index % len(replies)])
            tokens = whole[: sampling.max_tokens]
            finish = "stop" if tokens == whole else "length"
            yield request, Sample(tokens, self.chat.response(tokens), finish)


class Scorer:
    """A step's score is by its first letter, and each response costs 100 tokens."""

    description = SimpleNamespace(separator=" ")

    def __init__(self, **scores):
        self.scores = scores

    def __call__(self, responses):
        steps = ([self.scores.get(s[0], 1) for s in split_steps(r.text, " ")] for r in responses)
        return [Score(min(each), each) for each in steps]

    def tokens_read(self, responses):
        return 100 * len(responses)


@pytest.fixture
def search(chat, graders):
    def search(continuations, scorer, *strategy, problem=PROBLEM, **settings):
        search.policy = Policy(chat, continuations)
        searcher = Searcher(scorer, graders, SearchSettings(**{"max_tokens": 20} | settings), 0)
        (found,) = searcher.run(search.policy, TokenRenderer(chat), [problem], Strategy(*strategy))
        return found

    return search


@pytest.mark.parametrize(
    ("strategy", "text", "score", "read"),
    [
        ("best_of_n", "a \\boxed{7}", 0.9, 600),
        ("weighted_vote", "c \\boxed{1/2}", (0.4 + 0.6) / 7, 600),
        ("majority", "d \\boxed{1}", 3 / 7, 0),
    ],
)
def test_each_strategy_chooses_its_own_answer(strategy, text, score, read, search):
    replies = ["a \\boxed{7}", "b \\boxed{0.5}", "c \\boxed{1/2}", *["d \\boxed{1}"] * 3, "e" * 30]
    found = search(lambda _: replies, Scorer(a=0.9, b=0.4, c=0.6, d=0.1), strategy, 7)
    assert (found.trajectory.text, found.score, found.read) == (text, pytest.approx(score), read)
    assert found.written == 6 + 8 + 8 + 3 * 6 + 20


def test_the_reference_does_not_sway_a_vote(search):
    replies = ["\\boxed{2}", "\\boxed{1}", "\\boxed{3}"]
    for problem in (PROBLEM, Problem("?", "1", extra={"accepted": ["3"]})):
        found = search(lambda _: replies, Scorer(), "majority", 3, problem=problem)
        assert found.trajectory.text == "\\boxed{2}"


def test_a_vote_without_any_answer_has_no_confidence():
    assert vote([None, None], [0.2, 0.9]) == (1, 0)


def test_beam_search_joins_good_steps_that_no_one_sample_has(search):
    def continuations(prefix):
        return {"": ["a y y", "x b y"], "a ": ["y c", "b y"], "a b ": ["y", "c"]}[prefix]

    found = search(continuations, Scorer(x=0.2, y=0.1, b=0.8), "beam", 2, branches=2)
    assert (found.trajectory.text, found.trajectory.finish, found.score) == ("a b c", "stop", 0.8)
    assert (found.written, found.read) == (2 * (6 + 4 + 2), 600)


def test_a_finished_beam_takes_up_a_place(search):
    def continuations(prefix):
        return {"": ["a", "b z", "x z", "x z"], "b ": ["c z", "d z"], "b c ": ["e"]}[prefix]

    found = search(continuations, Scorer(a=0.7, b=0.9, d=0.8, x=0.1), "beam", 4, branches=2)
    assert search.policy.asked == [""] * 4 + ["b "] * 2 + ["b c "] * 2
    assert (found.trajectory.text, found.score) == ("b c e", 0.9)


def test_a_beam_that_never_ends_stops_at_the_limit_and_has_no_confidence(search):
    found = search(lambda _: ["a" * 99], Scorer(), "beam", 2, step_tokens=8)
    assert (found.trajectory.length, found.trajectory.finish, found.score) == (20, "length", 0)


def test_an_endpoint_cannot_be_searched_by_steps(graders):
    searcher = Searcher(Scorer(), graders, SearchSettings(), 0)
    with pytest.raises(InputError, match="behind an endpoint"):
        searcher.run(None, ServedRenderer("", None), [PROBLEM], Strategy("beam", 2))


def bisected(chat, graders, *responses, completing_graders=None):
    """After an `x`, every completion is wrong. Before one, every second is right."""

    def continuations(prefix):
        if not prefix:
            return responses
        return ["\\boxed{0}"] + ["k \\boxed{1}"] * ("x" not in prefix)

    policy, sampling = Policy(chat, continuations), Sampling(40, 1.0)
    episodes = [Episode(PROBLEM, n) for n in range(len(responses))]
    group = run_episodes(policy, TokenRenderer(chat), episodes, sampling)
    steps = Steps(separator=" ", completions=2)
    bisection = Bisection(policy, chat, completing_graders or graders, sampling, steps)
    ((_, errors),) = bisection.run(graded([group], graders, lenient=False))
    return errors, [each for each in policy.asked if each]


@pytest.mark.parametrize("good", range(8))
def test_bisection_finds_the_first_of_eight_steps_that_is_wrong_in_three_probes(
    good, chat, graders
):
    wrong = "".join("a " if n < good else "x " for n in range(7)) + "\\boxed{0}"
    (error,), probes = bisected(chat, graders, "r \\boxed{1}", wrong, wrong)
    assert error.labels == (True,) * good + (False,) * (8 - good)
    assert len(probes) == 3 * 2

    (pair,) = step_pairs([error], chat, " ")
    assert pair.prompt == chat.prompt("?") + chat.template.encode("a " * good)
    steps = [chat.response(each.tokens) for each in (pair.chosen, pair.rejected)]
    assert steps == ["k " if good else "r ", "x " if good < 7 else "\\boxed{0}"]


def test_steps_that_a_right_sample_shares_are_not_probed(chat, graders):
    (error,), probes = bisected(chat, graders, "a b \\boxed{1}", "a b \\boxed{0}")
    assert (error.labels, probes) == ((True, True, False), [])


def test_without_a_right_sample_no_step_is_blamed(chat, graders):
    assert bisected(chat, graders, "a b \\boxed{0}") == ([], [])


def test_a_graders_failure_leaves_steps_without_a_label(chat, graders):
    failing = SimpleNamespace(grade_all=lambda asked, _: [Verdict(0, None, "", True)] * len(asked))
    (error,), _ = bisected(
        chat, graders, "\\boxed{1}", "a x \\boxed{0}", completing_graders=failing
    )
    assert error.labels == (None, None, False)
    assert list(step_pairs([error], chat, " ")) == []
