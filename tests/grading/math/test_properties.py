from fractions import Fraction
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from nightschool.grading.extract.boxes import last_boxed
from nightschool.grading.extract.numbers import exact_value
from nightschool.grading.graders import GRADERS, Graders
from nightschool.types.problem import Problem

graders = Graders(Path())

NEED_MORE_THAN_TEXT = ("judge", "none", "box", "environment", "reasoning_gym")
MODELLESS = [name for name in GRADERS if name not in NEED_MORE_THAN_TEXT]
LABELS = {"labels": ["7", "x", "five"]}

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

VOCABULARY = r"""
\boxed{ \text{ \frac \sqrt \pm \cup \left \right \{ \} \\ \, \% \begin{pmatrix} \end{pmatrix}
{ } ( ) [ ] ^ _ ! $ % & = < , . : / - + * ~ ** 0 1 7 000 ½ ² ٣ é x e A B cm or not million five
\overline{ <think> </think> #### Answer:
"""
PIECES = [*VOCABULARY.split(), "\N{MINUS SIGN}", " ", "\n"]
noise = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=14).map("".join)
responses = noise | st.builds(r"{}\boxed{{{}}}{}".format, noise, noise, noise)
problems = st.builds(
    Problem, noise, noise | st.just("7"), grader=st.sampled_from(MODELLESS), extra=st.just(LABELS)
)
balanced = st.recursive(
    st.sampled_from(["1", "x", "+", r"\{", r"\}", r"\frac", r"\\"]),
    lambda inner: st.builds("{{{}}}{}".format, inner, inner),
)
fractions = st.fractions(-(10**12), 10**12, max_denominator=10**6)


def spellings(value: Fraction):
    sign, top, bottom = "-" * (value < 0), abs(value.numerator), value.denominator
    whole, rest = divmod(top, bottom)
    forms = [
        rf"{sign}\frac{{{top}}}{{{bottom}}}",
        rf"\dfrac{{{sign}{2 * top}}}{{{2 * bottom}}}",
        f"{sign}{top:,}/{bottom}",
        rf"{sign}{top:,}/{bottom}".replace(",", r"\,"),
        rf"{sign}{whole}\frac{{{rest}}}{{{bottom}}}",
    ]
    frames = ["{}", " {} ", "x = {}", r"\${}", r"{}\%", r"{} \text{{ cm}}", r"\mathbf{{{}}}"]
    return st.builds(str.format, st.sampled_from(frames), st.sampled_from(forms))


calculations = st.recursive(
    st.integers(1, 99).map(lambda n: (str(n), Fraction(n))),
    lambda inner: st.one_of(
        st.builds(lambda a, b: (f"{a[0]}+{b[0]}", a[1] + b[1]), inner, inner),
        st.builds(lambda a, b: (f"{a[0]}-({b[0]})", a[1] - b[1]), inner, inner),
        st.builds(lambda a, b: (f"({a[0]})*({b[0]})", a[1] * b[1]), inner, inner),
        st.builds(lambda a: (rf"\frac{{{a[0]}}}{{7}}", a[1] / 7), inner),
        st.builds(lambda a: (f"({a[0]})^{{2}}", a[1] ** 2), inner),
    ),
    max_leaves=8,
)


@seeded
@given(problems, responses)
def test_any_text_gets_a_verdict_and_lenient_accepts_what_strict_does(problem, response):
    strict, lenient = (
        graders.grade(problem, response),
        graders.grade(problem, response, lenient=True),
    )
    if strict.extracted is not None:
        assert lenient == strict
    else:
        assert not strict.correct


@seeded
@given(problems.filter(lambda problem: problem.grader not in ("code", "sql")))
def test_a_reference_without_a_fault_can_be_matched(problem):
    if graders.reference_fault(problem) is None:
        assert graders.grade(
            problem, f"<think>\\boxed{{0}}</think>\\boxed{{ {problem.answer} }}"
        ).correct


@seeded
@given(noise, balanced)
def test_the_last_box_comes_back_whole_whatever_precedes_it(before, contents):
    assert last_boxed(rf"{before} \boxed{{{contents}}}.") == contents


@seeded
@given(st.data(), fractions, fractions)
def test_numbers_agree_exactly_when_they_are_equal(data, value, other):
    problem = Problem("", data.draw(spellings(value)))
    bare = Problem("", str(value))
    assert graders.same_answer(problem, str(value))
    assert graders.same_answer(bare, data.draw(spellings(value)))
    assert graders.same_answer(bare, data.draw(spellings(other))) == (value == other)
    assert not graders.same_answer(bare, str(value + Fraction(1, 10**40)))


@seeded
@given(calculations)
def test_a_calculation_has_the_value_that_python_gives_it(calculation):
    text, value = calculation
    assert exact_value(text) == value


def test_a_model_stuck_in_a_loop_gets_a_verdict():
    for piece in [*PIECES, "1 ", r"\boxed{1} or "]:
        for response in (piece * 3000, rf"\boxed{{{piece * (900 // len(piece))}}}"):
            for grader in MODELLESS:
                problem = Problem(
                    "", "Z" if grader == "choice" else "odd", grader=grader, extra=LABELS
                )
                assert not graders.grade(problem, response, lenient=True).correct
