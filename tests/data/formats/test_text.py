"""How a file's encoding is found, and what happens when it cannot be."""

import pytest

from nightschool.core.errors import InputError
from nightschool.data.formats import reasons

WINDOWS_1252 = "not UTF-8, so read as Windows-1252"
SHORT_QUESTIONS = [
    "A café has how many cups?",
    "Twice £5?",
    "What is ½ of 8?",
    "What\N{RIGHT SINGLE QUOTATION MARK}s 2 + 2?",
    "What is 6 \N{MULTIPLICATION SIGN} 7?",
    "What is 8 ÷ 2?",
    "De 3 à 5 ?",
    "Quanto è 2+2?",
    "Größe der Fläche?",
]
OTHER_SCRIPTS = {
    "cp1251": "Поезд проехал 120 км за два часа. Найдите скорость поезда.",
    "koi8-r": "Цифры?",
    "cp1253": "Πόσα μήλα έμειναν στο καλάθι μετά το πρωινό;",
    "gb18030": "一列火车两小时行驶了120公里。它的速度是多少",
    "big5hkscs": "一列火車兩小時行駛了120公里。它的速度是多少",
    "cp932": "りんごが五つあります。残りはいくつですか。",
    "cp949": "사과가 다섯 개 있습니다. 몇 개 남았습니까?",
}


def table(*questions):
    return "question,answer\n" + "".join(f"{question},1\n" for question in questions)


def questions(result):
    return [problem.question for problem in result.problems]


@pytest.mark.parametrize("question", SHORT_QUESTIONS)
def test_one_character_is_enough_to_tell_windows_1252_from_utf_8(read, question):
    legacy, modern = (read("a.csv", table(question).encode(name)) for name in ("cp1252", "utf-8"))
    assert questions(legacy) == questions(modern) == [question]
    assert f"a.csv, line 2: {WINDOWS_1252}" in legacy.notes
    assert not modern.notes


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
def test_the_first_accent_may_come_megabytes_in(read, encoding):
    content = table(*["word " * 20_000] * 30, "A café?").encode(encoding)
    assert questions(read("a.csv", content))[-1] == "A café?"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32", "utf-32-le"])
def test_a_character_may_lie_across_any_boundary_of_the_sample(read, encoding):
    for length in range(100, 180):
        question = "x" * length + "€\N{GRINNING FACE}" * 80
        assert questions(read("a.csv", table(question).encode(encoding))) == [question]


def test_a_windows_1252_accent_that_ends_the_sample_is_not_taken_for_cut_utf_8(read):
    for length in range(100, 180):
        question = "x" * length + "é" + " and so on" * 20
        assert questions(read("a.csv", table(question).encode("cp1252"))) == [question]


@pytest.mark.parametrize(("encoding", "question"), OTHER_SCRIPTS.items(), ids=OTHER_SCRIPTS)
def test_another_script_is_refused_until_its_encoding_is_set(read, encoding, question):
    content = table(question).encode(encoding)
    with pytest.raises(InputError, match=r"a\.csv.* set the source's encoding"):
        read("a.csv", content)
    result = read("a.csv", content, encoding=encoding)
    assert (questions(result)[0], result.notes) == (question, "")


def test_a_bad_byte_in_utf_8_costs_only_its_own_row(read):
    content = table(*SHORT_QUESTIONS * 4).encode() + b"\xc3\xa9 \xff,1\n" + "Zoë?,1\n".encode()
    result = read("a.csv", content)
    assert questions(result) == [*SHORT_QUESTIONS * 4, "Zoë?"]
    assert result.set_aside == [(38, reasons.DAMAGED_TEXT)]


@pytest.mark.parametrize("later", ["Zoë?", "Is 3 ≤ π?"])
@pytest.mark.parametrize("first", ["A café?".encode("cp1252"), b"\xc3\xa9 \xff"])
def test_utf_8_in_a_file_that_does_not_start_as_utf_8_is_never_garbled(read, first, later):
    content = b"question,answer\n" + first + f",1\n{later},1\n".encode()
    with pytest.raises(InputError, match=r"a\.csv, line [23], is neither"):
        read("a.csv", content)
    result = read("a.csv", content, encoding="utf-8")
    assert (questions(result), result.set_aside) == ([later], [(2, reasons.DAMAGED_TEXT)])


def test_a_binary_file_is_refused(read):
    with pytest.raises(InputError, match=r"a\.csv does not look like text"):
        read("a.csv", bytes(range(256)))
