"""The gate's rule: a pure function from graded answers to a decision to promote or reject."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any, Self

from nightschool.config.nightly import GateSettings
from nightschool.core.errors import TransientError
from nightschool.evaluation.scores import Answer, answer_measure, column
from nightschool.release.gate.paired_tests import Comparison, highest_ratio, holm, p_positive
from nightschool.types.measure import ACCURACY, Measure
from nightschool.types.problem import ENVIRONMENT

MOST_UNDECIDED = 0.1
"""The largest share of problems that the grader may fail on, over all the models together."""

MOST_LOST_IN_GGUF = 0.25
"""The share of its weights' accuracy that a GGUF file may lose. It is wide, since it is there to
catch a broken file, and few bits can cost a small model much."""


@dataclass(frozen=True)
class GateResult:
    """How one model did on the gate split, problem by problem."""

    name: str
    """The model's name, as it reads in a sentence."""
    correct: Sequence[bool]
    tokens: Sequence[int]
    bytes: int
    format_rate: float = 1.0
    truncated_rate: float = 0.0
    undecided: frozenset[int] = frozenset()
    """The indices of the answers that the grader could not decide."""
    measure: Measure = ACCURACY
    """What `correct` means: that an answer is right, or that it agrees with a teacher's."""
    credit: Sequence[float] = ()
    """Each answer's score, which some graders give in part to a wrong answer."""
    is_scored_by_rewards: bool = False
    """Whether the credit is an environment's score, which is a goal in itself."""

    @classmethod
    def of(cls, name: str, answers: Sequence[Answer], size: int) -> Self:
        correct, tokens = column(answers, "correct"), column(answers, "tokens")
        rates = fmean(column(answers, "formatted")), fmean(column(answers, "truncated"))
        undecided = frozenset(n for n, answer in enumerate(answers) if answer["grader_failed"])
        measure, credit = answer_measure(answers[0]), [a.get("score") or 0.0 for a in answers]
        by_rewards = all(answer.get("grader") == ENVIRONMENT for answer in answers)
        return cls(name, correct, tokens, size, *rates, undecided, measure, credit, by_rewards)

    def wrong_on(self, places: Collection[int]) -> Self:
        return replace(
            self,
            correct=[ok and n not in places for n, ok in enumerate(self.correct)],
            credit=[0.0 if n in places else each for n, each in enumerate(self.credit)],
        )

    def credit_lost(self, other: Self, allowed: float) -> list[float]:
        """Each score's fall from the other model's, less `allowed`. Empty if none is partial.

        On long answers both models may be wholly right so seldom that accuracy shows no loss.
        """
        if not any(each not in (0, 1) for each in (*self.credit, *other.credit)):
            return []
        pairs = zip(self.credit, other.credit, strict=True)
        return [theirs - ours - allowed for ours, theirs in pairs]

    def credit_against(self, other: Self) -> str:
        return f"a mean score of {fmean(self.credit):.3f} against {fmean(other.credit):.3f}"

    @property
    def accuracy(self) -> float:
        return fmean(self.correct)

    def against(self, other: Self) -> str:
        """The two scores, as words that follow this model's name and precede the other's."""
        verb = "scores" if self.measure == ACCURACY else f"has an {self.measure.name} of"
        return f"{verb} {self.accuracy:.1%} against {other.accuracy:.1%} for"


@dataclass(frozen=True)
class Ruling:
    promote: bool
    why: str
    numbers: dict[str, Any]

    @classmethod
    def of(cls, promote: bool, sentence: str, numbers: dict[str, Any]) -> Self:
        return cls(promote, sentence[0].upper() + sentence[1:], numbers)


def rule(
    candidate: GateResult,
    champion: GateResult,
    most_accurate: GateResult | None,
    groups: Mapping[str, Sequence[int]],
    gate: GateSettings,
    *,
    must_improve: bool = True,
) -> Ruling:
    """Decide whether the candidate replaces the champion.

    Before the first release, `champion` is the base model and `most_accurate` is None. `groups`
    holds the indices of each source's and each tag's problems. Without `must_improve`, it is enough
    that the candidate is within the limits and not significantly worse.
    """
    void = _undecided([candidate, champion, most_accurate or champion])
    candidate, champion = candidate.wrong_on(void), champion.wrong_on(void)
    most_accurate = most_accurate and most_accurate.wrong_on(void)
    overall = Comparison.of(champion.correct, candidate.correct, gate.alpha)
    parts = {
        name: Comparison.of(
            [champion.correct[i] for i in rows], [candidate.correct[i] for i in rows], gate.alpha
        )
        for name, rows in groups.items()
    }
    falls = holm(
        {name: part.p_fall for name, part in parts.items()},
        {name: part.least_p for name, part in parts.items()},
    )
    numbers = {
        **asdict(overall),
        "p_gain": overall.p_gain,
        "groups": {name: asdict(parts[name]) | {"p_fall": falls[name]} for name in parts},
    }
    problems = candidate.measure.problems(overall.n, "gate")
    standing = f"{candidate.against(champion)} {champion.name} on {problems}"

    def ruling(promote: bool, clause: str) -> Ruling:
        return Ruling.of(promote, f"{candidate.name} {standing}, {clause}.", numbers)

    if overall.p_fall <= gate.alpha:
        return ruling(False, f"a significant loss ({p_text(overall.p_fall)})")
    if fault := _past_limits(candidate, gate):
        return ruling(False, f"but {fault}")
    if fallen := [name for name in falls if falls[name] <= gate.alpha]:
        fall = f"{-100 * parts[fallen[0]].gain:.1f} points on {fallen[0]}"
        return ruling(False, f"but it falls by {fall} ({p_text(falls[fallen[0]])})")
    if (lost := candidate.credit_lost(champion, gate.margin)) and p_positive(lost) <= gate.alpha:
        fall = f"{candidate.credit_against(champion)} ({p_text(p_positive(lost))})"
        return ruling(False, f"but it has {fall}")
    if overall.p_gain <= gate.alpha:
        return ruling(True, f"a significant gain ({p_text(overall.p_gain)})")
    gains = champion.credit_lost(candidate, 0.0) if candidate.is_scored_by_rewards else []
    if gains and p_positive(gains) <= gate.alpha:
        gain = f"{candidate.credit_against(champion)} ({p_text(p_positive(gains))})"
        return ruling(True, f"and it has {gain}")
    if not must_improve:
        return ruling(True, "which is no significant loss")
    if most_accurate and (saving := _saving(candidate, champion, gate)):
        return ruling(*_within_margin(candidate, [champion, most_accurate], saving, gate))
    if needed := overall.problems_needed(0, gate.alpha):
        chance = f"a gain that may be chance ({p_text(overall.p_gain)})"
        return ruling(False, f"{chance} and would take about {needed:,} problems to show")
    return ruling(False, "which is no gain" + (", and it saves little" if most_accurate else ""))


def far_behind(gguf: GateResult, weights: GateResult, gate: GateSettings) -> str | None:
    """Say so if a GGUF file surely loses more of its weights' accuracy than quantizing explains."""
    void = _undecided([gguf, weights])
    gguf, weights = gguf.wrong_on(void), weights.wrong_on(void)
    allowed, standing = (
        max(gate.margin, MOST_LOST_IN_GGUF * weights.accuracy),
        gguf.against(weights),
    )
    if Comparison.of(gguf.correct, weights.correct, gate.alpha).lowest_gain <= allowed:
        allowed = max(gate.margin, MOST_LOST_IN_GGUF * fmean(weights.credit or [0.0]))
        if not (lost := gguf.credit_lost(weights, allowed)) or p_positive(lost) > gate.alpha:
            return None
        standing = f"has {gguf.credit_against(weights)} for"
    return (
        f"The candidate's GGUF file {standing} its own weights, a loss of more than "
        f"{100 * allowed:.0f} points. Give quantize.gguf a type with more bits."
    )


def _undecided(results: Sequence[GateResult]) -> set[int]:
    """The problems that the grader could not decide for some model. They count as wrong for all."""
    places = {place for result in results for place in result.undecided}
    if len(places) > MOST_UNDECIDED * (total := len(results[0].correct)):
        worst = max(results, key=lambda result: len(result.undecided))
        raise TransientError(
            f"The grader could not decide {len(places):,} of the {total:,} gate problems, most of "
            f"them for {worst.name}, so nothing was decided. Mend the grader, or the "
            "environment if it failed, and run again."
        )
    return places


def _past_limits(candidate: GateResult, gate: GateSettings) -> str | None:
    if candidate.format_rate < gate.min_format_rate:
        return (
            f"only {candidate.format_rate:.1%} of its answers are in the format asked for, "
            f"and release.gate.min_format_rate is {gate.min_format_rate:g}"
        )
    if candidate.truncated_rate > gate.max_truncated_rate:
        return (
            f"{candidate.truncated_rate:.1%} of its answers are cut off, "
            f"and release.gate.max_truncated_rate is {gate.max_truncated_rate:g}"
        )
    return None


def _saving(candidate: GateResult, champion: GateResult, gate: GateSettings) -> str | None:
    """Describe the candidate's saving in size or tokens, or return None if it is too small.

    Size times tokens must fall too, so that a rise in one cannot cancel a saving in the other.
    """
    size = candidate.bytes / champion.bytes
    tokens = sum(candidate.tokens) / max(1, sum(champion.tokens))
    if size * tokens > 1 - gate.saving:
        return None
    if size <= 1 - gate.saving:
        return f"is {1 - size:.0%} smaller"
    if highest_ratio(champion.tokens, candidate.tokens, gate.alpha) <= 1 - gate.saving:
        return f"uses {1 - tokens:.0%} fewer tokens"
    return None


def _within_margin(
    candidate: GateResult, others: Sequence[GateResult], saving: str, gate: GateSettings
) -> tuple[bool, str]:
    """Whether the candidate's accuracy is within the margin of each of `others`, and why.

    Comparing with the most accurate release as well keeps small losses from adding up.
    """
    margin = f"{100 * gate.margin:g} points"
    # A stricter alpha, because a cheaper but worse model is tested every night and needs to pass by
    # chance only once.
    alpha = gate.alpha / 5
    for other in others:
        against = Comparison.of(other.correct, candidate.correct, alpha)
        if against.lowest_gain < -gate.margin:
            doubt = f"and {saving}, but may be more than {margin} behind {other.name}"
            if needed := against.problems_needed(-gate.margin, alpha):
                doubt += f", which would take about {needed:,} problems to rule out"
            return False, doubt
        lost = candidate.credit_lost(other, gate.margin)
        if lost and p_positive([-each for each in lost]) > alpha:
            return (
                False,
                f"and {saving}, but has {candidate.credit_against(other)} for {other.name}",
            )
    best = "most accurate" if candidate.measure == ACCURACY else "best"
    return True, f"and {saving} while within {margin} of the {best} release"


def p_text(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
