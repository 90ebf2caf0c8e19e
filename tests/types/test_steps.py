import pytest

from nightschool.types.steps import split_steps, step_ends


@pytest.mark.parametrize(
    ("text", "separator", "steps"),
    [
        ("a\nb\nc", "\n", ["a\n", "b\n", "c"]),
        ("\n\na\n \nb\n", "\n", ["\n\na\n \n", "b\n"]),
        ("a\nb\n\n\nc", "\n\n", ["a\nb\n\n\n", "c"]),
        ("1.5. Two", ". ", ["1.5. ", "Two"]),
        ("", "\n", [""]),
    ],
)
def test_steps_keep_their_separator_and_none_is_blank(text, separator, steps):
    assert split_steps(text, separator) == steps


@pytest.mark.parametrize(
    ("pieces", "separator", "ends"),
    [
        (["a", "=1", "\n", "b", ".\n\n", "c", ""], "\n", [3, 5, 7]),
        (["a", "=1", " b", "=2", " c"], " ", [2, 4, 5]),
        (["a\nb\n", "c"], "\n", [0, 1, 2]),
        ([], "\n", [0]),
    ],
    ids=["lines", "a space before a word", "two steps in a token", "nothing"],
)
def test_a_step_ends_at_its_last_whole_token(pieces, separator, ends):
    def decode(tokens):
        return "".join(pieces[token] for token in tokens)

    assert step_ends(tuple(range(len(pieces))), decode, separator) == ends
