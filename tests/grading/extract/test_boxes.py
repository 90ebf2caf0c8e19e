import pytest

from nightschool.grading.extract.boxes import last_boxed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\boxed{1} then \boxed{ 2 }", "2"),
        (r"\boxed {\frac{1}{2^{3}}}", r"\frac{1}{2^{3}}"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"\boxed{a \\}", r"a \\"),
        (r"\\boxed{3}", "3"),
        (r"\fbox{3}", "3"),
        (r"\boxed{\boxed{3}}", r"\boxed{3}"),
        (r"\boxed{1} then \boxed{2", "1"),
        (r"\boxed{never closed, then \boxed{2}", "2"),
        (r"} { \boxed{2} }}", "2"),
        (r"\boxed{}", ""),
        (r"\boxed{2", None),
        ("boxed{2}", None),
    ],
)
def test_last_boxed(text, expected):
    assert last_boxed(text) == expected
