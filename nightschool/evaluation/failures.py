"""Grouping wrong answers by the grader's reason. `show` imports this, so it imports no grader."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from nightschool.config.base import is_plugin
from nightschool.core.text import excerpt
from nightschool.types.env import ENVIRONMENT_FAILED

TOO_LONG = "the prompt is too long"
CUT_OFF = "the response was cut off"
GRADER_FAILED = "the grader failed"
REFUSED = "the endpoint refused the request"
NO_REASON = "the grader gave no reason"
OTHER = "other reasons"

APART = (CUT_OFF, TOO_LONG, GRADER_FAILED, ENVIRONMENT_FAILED, REFUSED)
"""The groups that say nothing of whether the model could solve the problem. None is ever merged."""

MOST_GROUPS = 8
"""The most groups of the grader's reasons, not counting `APART` and `OTHER`."""

MOST_DETAILS = 3
LONGEST_REASON = 200

_NUMBER = r"[-+]?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?"
_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # The reasons of built-in graders whose meaning lies in their values or after a colon.
        (r"^(items|values): \d+ right, 0 missing and \d+ extra$", r"extra \1"),
        (r"^(items|values): \d+ right, \d+ missing and 0 extra$", r"missing \1"),
        (r"^(items|values): \d+ right, \d+ missing and \d+ extra$", r"missing and extra \1"),
        (r"^[\d,]+ rows? in place of [\d,]+$", "a different number of rows"),
        (r"^\d+ items for the reference's \d+$", "a different number of items"),
        (r"^NDCG(@\d+)? is [\d.]+$", "a different ranking"),
        (r"^the judge fails it on: .*", "the judge fails it"),
        (r"^near .*: syntax error$", "syntax error"),
        (r", in case \d+ of \d+$", ""),
        # In any reason: what is quoted or bracketed, what follows a colon, and numbers.
        (r"""(?<!\w)(?:"(?:\\.|[^"\\])*"|'[^']*'|`[^`]*`)|\[.*\]|\{.*\}""", "…"),
        (r"(?<=\S) \(.*\)|(?<=\S): .*", ""),
        (rf"(?<![\w.]){_NUMBER}", "N"),
    )
)


@dataclass(frozen=True)
class FailureGroup:
    reason: str
    """What its answers have in common, as one printable line."""
    places: list[int]
    """Where they are among the answers that were grouped, in order."""
    details: list[tuple[str, int]]
    """The commonest of the grader's own texts, each with its count, as printable lines."""

    @property
    def count(self) -> int:
        return len(self.places)


def group_failures(answers: Iterable[Mapping[str, Any]]) -> list[FailureGroup]:
    """The wrong ones among rows of `tables.ANSWERS` in a few groups, with the largest first.

    Each wrong answer is in exactly one group. A demonstration is neither right nor wrong.
    """
    kinds, texts = {}, {}
    for place, answer in enumerate(answers):
        if answer["correct"] is False:
            kinds[place], texts[place] = _kind(answer), answer["reason"] or ""
    # A reference such as "no" may be a mere word of a reason. It is a value if it is seen to vary.
    variants = Counter(masked for _, masked in set(kinds.values()))
    groups = defaultdict(list)
    for place, (plain, masked) in kinds.items():
        groups[masked if variants[masked] > 1 else plain].append(place)
    apart = {reason: groups.pop(reason) for reason in APART if reason in groups}
    few = _fewer(groups) | apart

    def details(places: Iterable[int]) -> list[tuple[str, int]]:
        commonest = Counter(texts[place] for place in places).most_common(MOST_DETAILS)
        return [(excerpt(text, LONGEST_REASON), count) for text, count in commonest if text]

    ranked = sorted(few, key=lambda reason: (reason == OTHER, -len(few[reason]), reason))
    return [FailureGroup(reason, sorted(few[reason]), details(few[reason])) for reason in ranked]


def _kind(answer: Mapping[str, Any]) -> tuple[str, str]:
    """Why an answer is wrong, and the same without any unquoted copy of it or of the reference."""
    if apart := _apart(answer):
        return apart, apart
    reason = masked = (answer["reason"] or "").strip().partition("\n")[0]
    if is_plugin(answer.get("grader") or ""):
        values = filter(None, (answer["answer"], answer["extracted"]))
        for value in sorted(values, key=len, reverse=True):
            if value in masked and not re.fullmatch(_NUMBER, value):
                masked = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "…", masked)
    plain = _without_values(reason)
    return plain, plain if masked == reason else _without_values(masked)


def _apart(answer: Mapping[str, Any]) -> str | None:
    if answer.get("prompt_too_long"):
        return TOO_LONG
    if answer["grader_failed"]:
        reason = answer["reason"] or ""
        return next(filter(reason.startswith, (REFUSED, ENVIRONMENT_FAILED)), GRADER_FAILED)
    return CUT_OFF if answer["truncated"] else None


def _without_values(reason: str) -> str:
    reason = " ".join(reason[: 5 * LONGEST_REASON].split())
    for pattern, replacement in _REWRITES:
        reason = pattern.sub(replacement, reason)
    return excerpt(reason) or NO_REASON


def _fewer(groups: Mapping[str, list[int]]) -> dict[str, list[int]]:
    """If there are too many, join those that open alike, and then the smallest into `OTHER`."""
    joined = dict(groups)
    for words in (3, 2, 1):
        if len(joined) > MOST_GROUPS:
            joined = _joined_by_opening(joined, words)
    ranked = sorted(joined, key=lambda reason: (-len(joined[reason]), reason))
    if rest := [place for reason in ranked[MOST_GROUPS:] for place in joined.pop(reason)]:
        joined[OTHER] = joined.get(OTHER, []) + rest
    return joined


def _joined_by_opening(groups: Mapping[str, list[int]], words: int) -> dict[str, list[int]]:
    """Join the reasons that open with the same words, if they are too many to be fixed texts."""
    openings = {reason: " ".join(reason.split()[:words]) for reason in groups}
    variants = Counter(openings.values())
    joined: defaultdict[str, list[int]] = defaultdict(list)
    for reason, places in groups.items():
        opening = openings[reason]
        joined[f"{opening} …" if variants[opening] > MOST_GROUPS else reason] += places
    return dict(joined)
