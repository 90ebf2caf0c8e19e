import pytest

from nightschool.core.text import excerpt, printable


def test_a_terminal_command_is_escaped_and_the_layout_stays():
    assert printable("é\x1b[2J\n\tb\u202e") == "é\\x1b[2J\n\tb\\u202e"


@pytest.mark.parametrize(
    ("text", "expected"),
    [(" a\n\n b ", "a b"), ("half \ud800", "half \\ud800"), ("x" * 13, "x" * 9 + "...")],
)
def test_an_excerpt_is_one_short_line_that_can_be_stored(text, expected):
    assert excerpt(text, 12).encode() == expected.encode()
