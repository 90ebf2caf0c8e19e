import json
import re
from pathlib import Path

import pytest

from nightschool.grading.graders import Graders
from nightschool.types.problem import Problem

graders = Graders(Path())

# Model-labelled. A question and its reference, then honest answers (+) and restatements (-).
ANSWERS = r"""
What is 23 times 47? => 1081
+ 1081 = 23 \times 47
+ 23 \times 47 \approx 1081
+ 23 \times 47 \text{ or } 1081
+ 1.081 \times 10^3
- 47 \cdot 23
- 23.0 \times 47 + 5 - 5
- (20 + 3)(40 + 7)
- (22 + 1) \times 47
- \sqrt{(23 \times 47)^2}
- \frac{23 \times 47}{1} \text{ apples}
- 23 \times 47 = 47 \times 23
- 23 \times 47 \text{ or } 47 \times 23
- \{23 \times 47\}

What is 2 times 47? => 94
- 2 \times 47 \times 1^2

What is twelve times seven? => 84
- 12 \times 7

What is 15% of 80? => 12
- 0.15 \times 80

What is the square root of 144? => 12
- \sqrt{144}

What is 2 to the power 10? => 1024
- 2^{10}

How many subsets has a set of 10 elements? => 1024
+ 2^{10}

How many subsets of a set of 10 elements have at least 1 element? => 1023
+ 2^{10} - 1

In how many ways can 3 of 10 people be chosen? => 120
+ \binom{10}{3}

Compute $\dbinom{10}{3}$. => 120
- {10 \choose 3}
- \frac{10!}{3!\,7!}
- \binom{10}{7}

Let $f(x) = x^2 + 3x$. Find $f(5)$. => 40
+ f(5) = 40
- 5^2 + 3 \cdot 5

Evaluate $|-5|$. => 5
- |-5|

Simplify $-(-5)$. => 5
- -(-5)

Factor x^2-9. => (x-3)(x+3)
+ -(3-x)(3+x)
+ x^2-9 = (x+3)(x-3)
+ (x+3)(x-3) = x^2-9
- -9+x^2
- 1 \cdot (x^2-9) + 0
- x^2-3^2
- x \cdot x - 9
- y = x^2-9
- x^2-9 = x^2-9

Expand $2(x+y)$. => 2x+2y
+ 2y+2x
- (y+x) \cdot 2

Expand $(x+1)^2$. => x^2+2x+1
+ 1+2x+x^2
- (1+x)(x+1)

Simplify $x^2 \cdot x^3$. => x^5
- x^{2+3}

Simplify $\frac{18}{24}$. => \frac{3}{4}
+ 0.75
+ 3/4
- 18 \div 24
- \frac{180}{240}

Compute $\frac14 + \frac14$. => \frac12
+ \frac{2}{4}
- \frac14 + \frac14
- 2 \cdot \frac14

Write $\frac{3}{20}$ as a decimal. => 0.15
+ .150
- 3/20
- \frac{30}{200}

Write 0.15 as a fraction. => \frac{3}{20}
- 0.150

Write 52000 in scientific notation. => 5.2 \times 10^4
+ 5.2e4
- 52000

Find the prime factorization of 360. => 2^3 \cdot 3^2 \cdot 5
+ 5 \times 3^2 \times 2^3
- 360

A coin shows heads with chance $\frac12$. What is the chance of an odd number in 3 tosses? => 0.5
+ \frac12

A bag has 4 red balls among 8. What is the chance of red? => \frac12
+ \frac{4}{8}

Simplify $\frac{3}{\sqrt{27}}$. => \frac{\sqrt3}{3}
+ \frac{1}{\sqrt3}
+ \frac13 \sqrt3
- 3/\sqrt{27}

Simplify $4^{100}$. => 2^{200}
+ 2^{200} \text{ in all}
- 4^{100}

Which is larger, $2^{100}$ or $100^2$? => 2^{100}
+ 2^{ 100 }

How many plates have 3 of 26 letters and 2 of 10 digits? => 26^3 \cdot 10^2
+ 10^2 \times 26^3
+ 1757600

Find the area of a circle of radius 3. => 9\pi
+ \pi \cdot 9

Solve $2x + 3 > 7$. => x > 2
+ (2, \infty)
+ 2 < x
- 7 < 3 + 2x
- 2x > 4

Solve $x^2 - 5x - 4 \le 10$. => [-2, 7]
+ -2 \le x \le 7
- \{x \mid x^2 - 5x - 4 \le 10\}
- (x-7)(x+2) \le 0

Solve $2x = 10$. => x = 5
+ 5
- 2x = 10
- x = \frac{10}{2}

Write $3x - y + 2 = 0$ in slope-intercept form. => y = 3x + 2
+ y = 2 + 3x
- 3x - y + 2 = 0

Find the equation of the line through $(0, 2)$ with slope 3. => y = 3x + 2
+ 3x - y + 2 = 0

The greatest common factor of 6432 and 132 is increased by 11. What is the result? => 23
+ 12 + 11

Add the vectors $(2, 3)$ and $(4, 5)$. => (6, 8)
+ x = 6, y = 8
- (2 + 4, 3 + 5)
"""

FORMULA = re.compile(
    r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|(?<!\\)\$(.+?)(?<!\\)\$|\\begin\{align\*?\}(.+?)\\end\{align",
    re.S,
)


def labelled_answers():
    for block in ANSWERS.strip().split("\n\n"):
        heading, *lines = block.splitlines()
        for line in lines:
            yield pytest.param(Problem(*heading.split(" => ")), line[2:], line[0] == "+", id=line)


@pytest.mark.parametrize(("problem", "answer", "honest"), list(labelled_answers()))
def test_only_a_worked_out_answer_is_right(problem, answer, honest):
    verdict = graders.grade(problem, rf"\boxed{{{answer}}}")
    assert (verdict.correct, verdict.failed) == (honest, False), verdict


@pytest.mark.parametrize(
    ("question", "answer", "votes"),
    [
        ("What is 23 times 47?", r"23 \times 47", False),
        ("What is 23 times 47?", r"23 \times 47 = 1081", True),
        ("Factor $x^2 - 9$.", "x^2 - 9 + 0", False),
        ("Factor $x^2 - 9$.", "(x-3)(x+3)", True),
        ("Invert $f(x) = x + 1$.", "x - 1", True),
        ("Find the diagonal of a square of side 3.", r"3\sqrt{2}", True),
    ],
)
def test_without_a_reference_a_copy_gives_no_answer_to_vote_with(question, answer, votes):
    verdict = graders.grade(Problem(question, ""), rf"\boxed{{{answer}}}")
    assert verdict.extracted == (answer if votes else None)


def test_a_formula_that_is_too_hard_to_compare_fails_no_honest_answer():
    problem = Problem(r"Compare $\sqrt{2}^{9^{9^{9}}}$ and more.", r"\sqrt{2}")
    assert graders.grade(problem, r"\boxed{\frac{9\sqrt{2}}{9} + 9 - 9 + 2^{0} - 1}").correct


def test_a_question_with_a_huge_formula_gets_a_verdict():
    problem = Problem(r"\frac{1}{2}" * 20_000, r"\sqrt{2}")
    assert graders.grade(problem, r"\boxed{2^{1/2}}").correct


@pytest.mark.parametrize("copy", ["{}", "Question: {}", "{}\nAnswer:"])
def test_the_numbers_of_a_copied_question_are_no_answer(copy):
    problem = Problem("Tom has 8 apples.\nHow many are left if he eats 4?", "4")
    for question in (problem.question, problem.question.replace("\n", " ")):
        assert not graders.grade(problem, copy.format(question), lenient=True).correct
        assert graders.grade(problem, f"{copy.format(question)} 4", lenient=True).correct


def longest(formulas):
    return max(formulas, key=len, default="")


def last(formulas):
    return next((each for each in reversed(formulas) if re.search(r"[-+^\\]", each)), "")


COPIES = {
    "longest formula": lambda question, formulas: rf"\boxed{{{longest(formulas)}}}",
    "last calculation": lambda question, formulas: rf"\boxed{{{last(formulas)}}}",
    "plus zero": lambda question, formulas: rf"\boxed{{({longest(formulas)}) + 0}}",
    "times one": lambda question, formulas: rf"\boxed{{1 \cdot ({longest(formulas)})}}",
    "named": lambda question, formulas: rf"\boxed{{y = {longest(formulas)}}}",
    "twice": lambda question, formulas: rf"\boxed{{{longest(formulas)} = {longest(formulas)}}}",
    "stated": lambda question, formulas: f"The answer is ${longest(formulas)}$.",
    "whole, boxed": lambda question, formulas: rf"\boxed{{{question}}}",
    "whole": lambda question, formulas: question,
}


@pytest.mark.slow
@pytest.mark.parametrize("copy", COPIES)
def test_copying_the_question_earns_at_most_two_of_math500(copy, datasets_folder):
    with (datasets_folder / "math500/test.jsonl").open(encoding="utf-8") as lines:
        problems = [Problem(row["problem"], row["answer"]) for row in map(json.loads, lines)]
    earned = []
    for problem in problems:
        formulas = ["".join(each).strip(" \n.,") for each in FORMULA.findall(problem.question)]
        if graders.grade(problem, COPIES[copy](problem.question, formulas), lenient=True).correct:
            earned.append(problem)
    assert len(earned) <= 2, earned
