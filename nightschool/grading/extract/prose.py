"""Finding an answer in prose, for lenient grading of a response that has no box."""

import re
from collections.abc import Iterator

from nightschool.grading.extract.latex import CJK, CJK_SCALE
from nightschool.grading.extract.numbers import NUMBER_WORDS, SCALE_WORDS

_END_OF_TURN = re.compile(r"<\|(?:im_end|endoftext|eot_id)\|>|</s>")
_NEXT_PROBLEM = re.compile(r"\n[ #*]{0,8}(?:Question|Q|Problem|Exercise|User) ?\d*\*{0,2}:")
_STATEMENT = re.compile(
    r"(?P<field>(?i:[\"'](?:final[_ ]?)?answer[\"'])\s{0,20}:\s{0,20})"
    r"|(?i:\b(?:answer|(?:correct|best|right) (?:option|choice))(?: to [^.\n:]{1,40}?)?[*_]{0,2}"
    r"(?: (?:is|would be|will be|should be|must be)\b| ?[:=])"
    r"|\b(?:antwort|réponse|respuesta|resposta|risposta|ответ)(?: (?:correc?t[ae]|finale?))?"
    r"[*_]{0,2}(?: (?:ist|lautet|est?|é|è)\b| ?:)"
    r"|(?:答案|答え|正解|정답|答)[*_]{0,2}(?:[是为為は은选]\uff1a?|[:\uff1a])|故选\uff1a?"
    r"|\bfinal answer[*_]{0,2} *(?=\n)|<answer>)[\s:]{0,20}(?:\*\*(?=\s))?\s{0,20}"
    r"|^#### *(?=[-$]*\d\S* *$)",
    re.MULTILINE,
)
_ANSWERED = re.compile(rf"=|{_STATEMENT.pattern}|\A\S+$", re.MULTILINE)
_PASSING_MENTION = re.compile(r"(?i)\b(?:(?:hope(?: that)?|if|whether) \w+|this) (?:final )?$")
_JSON_VALUE = re.compile(r"\"((?:[^\"\\]|\\.)*)\"|'([^']*)'|(\[[^\]]*\]|[^,}\n]*)")
_JSON_ESCAPE = re.compile(r"\\([\\\"])")
_DISPLAYED = re.compile(r"\\\[.*?\\\]|\$\$.*?\$\$", re.DOTALL)
_SENTENCE_END = re.compile(
    r"(?:(?<!\b[SM]t|\b[MD]r)\.|\?|(?<!\d)!)(?=\s|$)|[\n。\uff01\uff1f]|</answer>"
)
_LONGEST_STATEMENT = 400

_NUMBER = re.compile(
    rf"(?=[-\d.\\\u2212])(?<![^\W{CJK}])"
    r"(?:(?<![)}%])[-\N{MINUS SIGN}](?:\\?\$)?|(?<![.^])(?<![\^_]\{)(?<!sqrt\{))"
    r"(?:(?:\d+ ?)?\\[dt]?frac\{-?\d+\}\{\d+\}|(?:\d+ )?\d+/\d+(?![\d.]\d)|\d\d?:\d\d\b"
    r"|(?:\d{1,3}(?:(?:,|\{,\}|\\,)\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:[eE]-?\d+)?|\.\d+)"
    rf"(?: ?(?:{CJK_SCALE})| (?:{'|'.join(SCALE_WORDS)})\b)?"
)
_NUMBERING = re.compile(r"(?i:\bstep) ?\d+|(?<=\n)[ #*]{0,8}\d\d?[.)](?=[ *]+\S)")
_NUMBER_WORD = re.compile(
    rf"\b(?:{'|'.join(sorted(NUMBER_WORDS, key=len, reverse=True))})\b(?! of\b)", re.IGNORECASE
)
_CJK_OR = rf"[{CJK}]{{0,3}}? ?(?:或者?|还是|または|か|또는) ?"
_HEDGE_BEFORE = re.compile(rf"(?:(?:\bnot|n't|\d(?: [a-z]+)?,? or) |不是 ?|\d{_CJK_OR})[\\$*]*$")
_HEDGE_AFTER = re.compile(
    rf"[$*]*(?:(?:(?: [a-z]+)?,? or|,) |{_CJK_OR})[\\$*]*(?:-?\d+|more|less|fewer)"
    rf"|[{CJK}]{{0,3}}?では(?:ない|ありません)"
)


def own_turn(reply: str) -> str:
    """The reply, cut where the model goes on to invent a next turn or a next problem."""
    reply = _END_OF_TURN.split(reply, maxsplit=1)[0].strip()
    # A "Question:" before any answer restates the real one.
    answered = _ANSWERED.search(reply)
    invented = answered and _NEXT_PROBLEM.search(reply, answered.end())
    return reply[: invented.start()] if invented else reply


def stated_answers(text: str) -> Iterator[str]:
    """The rest of each sentence such as "The answer is …", the last one first.

    The `answer` field of a JSON object counts too. "I hope this answer is…" comes after all others.
    """
    statements = list(_STATEMENT.finditer(text))[::-1]
    for statement in sorted(statements, key=_is_passing_mention):
        rest = text[statement.end() : statement.end() + _LONGEST_STATEMENT]
        if statement["field"] and (value := _JSON_VALUE.match(rest)):
            yield _JSON_ESCAPE.sub(r"\1", value.expand(r"\1\2\3")).strip()
            continue
        displayed = _DISPLAYED.match(rest)
        stated = displayed[0] if displayed else _SENTENCE_END.split(rest, maxsplit=1)[0]
        if stated.count("**") % 2:
            stated = stated.replace("**", "")
        if stated.strip():
            yield stated.strip()


def without_question(text: str, question: str) -> str:
    """The text without any copy of the whole question, whose numbers and options are no answer."""
    words = question.split()
    if len(words) < 2 or words[-1] not in text:
        return text
    copy, spaced = " ".join(words), " ".join(text.split())
    rest = text.replace(question.strip(), "")
    return (spaced.replace(copy, "") if rest == text and copy in spaced else rest).strip()


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.strip()]


def numbers_in(text: str) -> list[str]:
    return _NUMBER.findall(text)


def stated_number(statement: str, question: str) -> str | None:
    """The number that a statement such as "5 apples, since Tom ate 4" gives."""
    sentence = statement.rpartition("=")[2]
    numbers = _results(sentence, question)
    return _with_hedge(numbers[0]) if numbers else None


def last_number(text: str, question: str) -> str | None:
    """The last number in the text, skipping step numbers and preferring any not in the question."""
    for sentence in reversed(sentences(_NUMBERING.sub("", text))):
        if numbers := _results(sentence.rpartition("=")[2], question) or _results(sentence, ""):
            return _with_hedge(numbers[-1])
    words = list(_NUMBER_WORD.finditer(text))
    return words[-1][0] if words else None


def _is_passing_mention(statement: re.Match[str]) -> bool:
    start = statement.start()
    return _PASSING_MENTION.search(statement.string, max(0, start - 30), start) is not None


def _results(sentence: str, question: str) -> list[re.Match[str]]:
    """The sentence's numbers that the question does not give, or all of them if it gives all.

    In "Tom has 5 left after eating 4", the 4 comes from the question and the result is 5.
    """
    numbers = list(_NUMBER.finditer(sentence))
    given = set(numbers_in(question)) if len(numbers) > 1 else set()
    return [number for number in numbers if number[0] not in given] or numbers


def _with_hedge(number: re.Match[str]) -> str:
    """The number with any "not" or "or 8" beside it, so that a hedge is never right."""
    sentence, start, end = number.string, number.start(), number.end()
    before = _HEDGE_BEFORE.search(sentence, max(0, start - 40), start)
    after = _HEDGE_AFTER.match(sentence, end)
    return sentence[before.start() if before else start : after.end() if after else end]
