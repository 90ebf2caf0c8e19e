"""The `label` grader: one label of a closed set, for classification."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

from nightschool.core.errors import InputError
from nightschool.grading.exact import canonical_text
from nightschool.grading.extract.latex import CJK
from nightschool.grading.extract.parsed_answer import ParsedAnswerGrader, UnreadableError
from nightschool.grading.extract.prose import stated_answers, without_question
from nightschool.grading.f1 import Matches
from nightschool.types.problem import Problem

MOST_CONFUSIONS = 10

_DENIAL = re.compile(r"(?i)(?:\b(?:not|non|never|neither)|n't)(?: an?| very)?[ \"'*`-]+$")


class LabelGrader(ParsedAnswerGrader[str]):
    """A problem's `extra` holds its `labels`."""

    needs_labels = True

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._label_set = lru_cache(maxsize=64)(LabelSet)

    def parse(self, problem: Problem, text: str) -> str:
        if (label := self._labels(problem).named(text)) is None:
            raise UnreadableError("is not one of the labels")
        return label

    def spell(self, value: str) -> str:
        return value

    def compare(self, problem: Problem, value: str) -> tuple[float, str]:
        if value == self.reference(problem):
            return 1.0, "matches the reference"
        return 0.0, "a different label"

    def read_prose(self, problem: Problem, text: str) -> str | None:
        labels = self._labels(problem)
        if label := labels.named(text):
            return label
        text = without_question(text, problem.question)
        stated = next((each for each in stated_answers(text) if labels.mentions(each)), text)
        return labels.only_mention(stated)

    def describe_answer(self, problem: Problem) -> str:
        listed = "\n".join(self._labels(problem).labels)
        return f"The answer is exactly one of these labels:\n{listed}"

    @classmethod
    def summary(cls, pairs: Sequence[tuple[str, str | None]]) -> dict[str, Any]:
        """Macro F1 over each label that is wanted or given, and the commonest mistakes."""
        by_label: defaultdict[str | None, Matches] = defaultdict(Matches)
        confusions = Counter(pair for pair in pairs if pair[0] != pair[1])
        for answer, predicted in pairs:
            if answer == predicted:
                by_label[answer] += Matches(found=1)
            else:
                by_label[answer] += Matches(missed=1)
                by_label[predicted] += Matches(extra=1)
        by_label.pop(None, None)
        ranked = sorted(confusions, key=lambda pair: (-confusions[pair], pair[0], pair[1] or ""))
        return {
            "macro_f1": fmean([each.f1 for each in by_label.values()] or [0.0]),
            "confusions": [
                {"answer": answer, "predicted": predicted, "count": confusions[answer, predicted]}
                for answer, predicted in ranked[:MOST_CONFUSIONS]
            ],
        }

    def _labels(self, problem: Problem) -> "LabelSet":
        if not (labels := problem.extra.get("labels")):
            raise InputError("The label grader needs its labels. List them in the source's labels.")
        return self._label_set(tuple(labels))


class LabelSet:
    """Finds labels whatever their case, spacing and underscores, unless two differ only so."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = list(dict.fromkeys(labels))
        self._alike: dict[str, list[str]] = {}
        for label in self.labels:
            self._alike.setdefault(_key(label), []).append(label)
        # The longest comes first, so that "very good" is not also a mention of "good".
        spellings = map(_spellings, sorted(self.labels, key=len, reverse=True))
        self._mention = re.compile(rf"(?<![^\W{CJK}])(?:{'|'.join(spellings)})(?![^\W{CJK}])")

    def named(self, text: str) -> str | None:
        """The label that the whole text is."""
        alike = self._alike.get(_key(text), [])
        if len(alike) > 1:
            alike = [label for label in alike if label == text.strip()]
        return alike[0] if alike else None

    def mentions(self, prose: str) -> list[re.Match[str]]:
        return list(self._mention.finditer(prose))

    def only_mention(self, prose: str) -> str | None:
        """The label that prose mentions and does not deny, if it mentions no other."""
        mentions = self.mentions(prose)
        labels = set(map(self.named, {each[0] for each in mentions}))
        denied = (_DENIAL.search(prose, max(0, m.start() - 20), m.start()) for m in mentions)
        return labels.pop() if len(labels) == 1 and not any(denied) else None


def _key(text: str) -> str:
    return " ".join(canonical_text(text).replace("_", " ").split())


def _spellings(label: str) -> str:
    """A regular expression for a label in prose. The label `A` is not the article "a"."""
    words = label.replace("_", " ").split()
    if len(label) == 1 or not words:
        return re.escape(label)
    return "(?i:" + r"(?:\\?_|\s)+".join(map(re.escape, words)) + ")"
