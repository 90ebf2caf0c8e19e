"""The `choice` grader: one option of several, named by its letter or by its text."""

import re
from string import ascii_uppercase

from nightschool.grading.exact import canonical_text
from nightschool.grading.extract.boxed_grader import BoxedGrader
from nightschool.grading.extract.prose import sentences, stated_answers
from nightschool.types.problem import Problem

Options = dict[str, str]
"""Each option's canonical text by its letter. Empty when the problem does not list them."""

_LISTED = re.compile(r"(?<!\S)(?:[(\[]([A-Za-z])[)\]]|([A-Za-z])[.):](?=\s))")
_LETTER = re.compile(
    r"(?:(?:option|choice) )?\**(?:[(\[]([a-z])[)\]]|([a-z])(?:[.):]| -|$))\** ?(.*)"
)
_HEDGE = re.compile(r"\bor\b|^not\b|(?:^|\band |[,/] ?)\(?[a-z](?:[).,]|$| and\b)")
_MENTION = re.compile(r"\(([A-Z])\)|(?i:option|choice) \(?([A-Z])\b|\*\*([A-Z])\b[.)*]")
_OPENING_LETTER = re.compile(r"([A-Z]),? (?:because|since|as|which|is)\b")
_DENIAL = re.compile(r"(?:\bnot|n't|\bn?or) (?:option )?$")


class ChoiceGrader(BoxedGrader):
    def difference(self, problem: Problem, answer: str) -> str | None:
        options = _read_options(problem)
        wanted = _chosen_letter(problem.answer, options)
        if wanted is None:
            return "the reference is neither the letter nor the text of one option"
        given = _chosen_letter(answer, options)
        if given is None:
            return "names no single option"
        return None if given == wanted else "a different option"

    def read_prose(self, problem: Problem, text: str) -> str | None:
        options = _read_options(problem)
        stated = next(stated_answers(text), None)
        lines = [stated] if stated else text.splitlines() or [""]
        if opening := _OPENING_LETTER.match(lines[0]):
            return opening[1]
        # A line that is one option chooses it, but a reply that copies out the list chooses none.
        chosen = {_chosen_letter(line, options) for line in lines} - {None}
        if len(chosen) == 1:
            return chosen.pop()
        if _chosen_letter(lines[-1], options) or not (closing := sentences(lines[-1])):
            return None
        return _only_mention(closing[-1], options)


def _read_options(problem: Problem) -> Options:
    """The options, from `extra["choices"]` or else the question's longest run of A, B, C…"""
    choices = problem.extra.get("choices")
    if choices and isinstance(choices, list | tuple):
        texts = [str(choice) for choice in choices]
    else:
        texts = _listed_in(problem.question)
    return dict(zip(ascii_uppercase, map(canonical_text, texts), strict=False))


def _listed_in(question: str) -> list[str]:
    found = list(_LISTED.finditer(question))
    # If options start their own lines, ignore mid-line matches such as "vitamin A. It".
    leading = [label for label in found if question.endswith("\n", 0, label.start())]
    runs: list[list[re.Match[str]]] = [[]]
    for label in leading if len(leading) > 1 else found:
        position = ascii_uppercase.index((label[1] or label[2]).upper())
        if position == len(runs[-1]):
            runs[-1].append(label)
        elif position == 0:
            runs.append([label])
    labels = max(reversed(runs), key=len)
    if len(labels) < 2:
        return []
    ends = [label.start() for label in labels[1:]] + [len(question)]
    texts = (question[label.end() : end] for label, end in zip(labels, ends, strict=True))
    return [text.strip().partition("\n")[0].rstrip(",;") for text in texts]


def _chosen_letter(answer: str, options: Options) -> str | None:
    """The letter of the option that `answer` names, or None unless it names exactly one."""
    text = canonical_text(answer)
    by_text = _letters_of(text, options)
    if lettered := _LETTER.fullmatch(text):
        letter, rest = (lettered[1] or lettered[2]).upper(), lettered[3]
        if letter in (options or ascii_uppercase) and not (rest and by_text):
            described = _letters_of(canonical_text(rest), options) if rest else [letter]
            agrees = letter in described if described else not _HEDGE.search(rest)
            return letter if agrees else None
    return by_text[0] if len(by_text) == 1 else None


def _letters_of(text: str, options: Options) -> list[str]:
    return [letter for letter, option in options.items() if option == text]


def _only_mention(sentence: str, options: Options) -> str | None:
    """The letter of the one option that the sentence mentions and does not deny."""
    lowered = sentence.lower()
    found = [(m[1] or m[2] or m[3], m.start()) for m in _MENTION.finditer(sentence)]
    found += [
        (letter, mention.start())
        for letter, option in options.items()
        if len(option) > 1 or option.isdigit()
        for mention in re.finditer(rf"(?<![\w.]){re.escape(option)}(?!\w|\.\d)", lowered)
    ]
    if len({letter for letter, _ in found}) != 1:
        return None
    letter, start = found[-1]
    return None if _DENIAL.search(lowered, max(0, start - 20), start) else letter
