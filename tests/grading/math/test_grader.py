import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nightschool.grading.graders import Graders
from nightschool.types.problem import Problem

graders = Graders(Path())

with (Path(__file__).parents[1] / "cases/math_grading.jsonl").open(encoding="utf-8") as lines:
    CASES = [json.loads(line) for line in lines]

# Model-labelled, like the file. Each line is a reference, `==` or `!=`, and a box's contents.
FURTHER = r"""
5 == +5
0 == -0
-5 == -\$5
-5 == \$-5
-5 == (-5)
-\frac{3}{8} == \frac{3}{-8}
-4 == -2^2
4 != -2^2
\pm 6 == 6, -6
\pm 6 == x = \pm 6
6 != \pm 6
1234567 == 1,234,567
1234567 == 12,34,567
1234567.5 == 1{,}234{,}567.50
48250 == 48\ 250
48250 == 48~250
48250 == 48\;250
-1200 == -1,200
58,500 == 58500
11,\! 111,\! 111,\! 100 == 11111111100
125 != 0,125
1234 != 12,34
23 != 2 3
5 != 2 3
6 != 2 3
250 != 48,250
46 == 46.
0.5 == 0.50000
5000000 == 5 \text{ million}
2500000 == \$2.5 million
5 != 5 \text{ million}
9007199254740993 != 9007199254740992
0.1234567 != 0.1234568
\frac{1}{3} != 0.33
\frac{1}{3} != 0.333333
\frac{1}{3} == 0.\overline{3}
\frac{1}{6} == 0.1\overline{6}
\$18.90 == 18.9
46 == 46 €
46 == £46
46 == \text{\$46}
46 == $46
46 == $46$
46 == 46\$
46 == \text{USD } 46
\$46 == 46 \text{ dollars}
\$46 == \$46 \text{ per hour}
\$46 != €46
\$46 != 46 \text{ cents}
35\% == 35 \text{ percent}
35% == 35\,\%
33\frac{1}{3}\% == \frac{100}{3}
0.35 != 35\%
14 \text{ cm} == 14 \text{ centimetres}
14 \text{ cm} == 14cm
14 \text{ m} == 14m
14 == 14\,\mathrm{m}
14 == 14 m
14 == \text{14 red marbles}
14 \text{ marbles} == 14 \text{ red marbles}
14 \text{ apples} != 14 \text{ oranges}
14 \text{ cm}^2 == 14 \text{ square centimeters}
14 \text{ cm}^2 == 14 cm²
14 \text{ cm}^2 == 14 \text{ square units}
14 \text{ cm}^2 != 14 \text{ cm}^3
14 \text{ cm}^2 != 14 \text{ cm}
196 != 14 \text{ cm}^2
60 \text{ mph} == 60 \text{ miles per hour}
60 \text{ km/h} != 60 \text{ mph}
60 == 60 \frac{\text{km}}{\text{h}}
60 == 60 \text{ km}/\text{h}
9.8 == 9.8 \text{ m/s}^2
20 == 20^\circ\text{C}
20^\circ C != 20^\circ F
75^{\circ} == 75 \text{ degrees}
3 \text{ hours} != 3 \text{ minutes}
5 == 5^{\text{th}}
5 == 5 \text{ seconds}
12\pi == 12\pi \text{ cm}^2
2\sqrt{3} == \sqrt{12} \text{ inches}
2 != 2k
2 != 2x
2 != 2 x
2 != 2i
2 != 2\mathrm{i}
2 != 2 \pi
2 != 2 pi
2 != 2 xy
2 != 2 \text{ squared}
2 != 2 \text{ thirds}
2 != 2 \text{ and a half}
2 != 2 \sin x
3 != 3!
6 == 3!
\frac{3}{8} == 6/16
\frac{3}{8} == \dfrac{3}{8}
\frac 34 == ¾
\frac9{19} == \frac{18}{38}
\frac{1}{2} == {1 \over 2}
1 != \frac{1}{0}
1.5 == 1 1/2
1.5 == 1½
11/2 != 1 1/2
137 \frac{1}{2} == 137.5
-2.6 != -3\frac{2}{5}
0.0000002 != 0.0000004
10^{-30} != 0
\frac{\pi}{10^{40}} != \frac{\pi}{10^{41}}
e^{-100} != e^{-101}
0.00052 == 5.2e-4
1e-07 == 0.0000001
52000 == 5.2 \cdot 10^4
1024 == 2^10
\sqrt{2} != 1.414214
\pi != 3.14
\pi != \frac{22}{7}
\frac{\sqrt{3}}{3} == \frac{1}{\sqrt3}
2\sqrt{2} == 2√2
2 == \sqrt[3]{8}
2 == 8^{1/3}
\frac{\pi}{2} == 0.5π
0.1x == \frac{x}{10}
1 == \sin^2 x + \cos^2 x
\cot x == \frac{\cos x}{\sin x}
2+5i == 5i+2
x^2 != y^2
-1 == i^2
2i == \sqrt{-4}
1+i == \frac{2}{1-i}
3 == \log_2 8
3 + 2 h != 3 + 2
x+0.0000002 != x+0.0000004
1,2,300 == 300, 1, 2
1,000, 2,000 == 2000, 1000
\mathbb{R} == (-\infty, \infty)
18 == \text{The answer is } 18
x != |x|
2h != 2m
10 == \binom{5}{2}
\infty == +\infty
x=5 == 5
x=5 != y=5
5 == 9 - 4 = 5
9 != 9 - 4 = 5
5 == \text{Total apples} = 5
5 == x_1 = 5
4 != x^2 = 4
10 != 2x = 10
11 != x \ne 11
11 != x \le 11
11 != x >= 11
\frac{1}{3} == \frac{1}{3} \approx 0.33
y=3x+2 == 3x+2
y=3x+2 == 3x-y+2=0
y=3x+2 != y=3x-2
5x - 7y + 4 = 0 == -5x + 7y - 4 = 0
5x - 7y + 4 = 0 != 0
x > 2 == 2 < x
x > 2 != x \ge 2
(2,\infty) == x > 2
x \in [-2,7] == [-2, 7]
x \in [-2,7] == -2 \le x \le 7
(2,\infty) != x \ge 2
(4,-1) == x=4, y=-1
(4,-1) == (x,y) = (4,-1)
(4,-1) != (4,-1,0)
(1,234) != 1234
(0.5, 2) == \left(\frac12, 2\right)
(0, 0.0000002) != (0, 0.0000004)
2, 7 == x = 7 \text{ or } x = 2
2, 7 == \{7, 2\}
2, 7 == 2 \text{ and } 7
2, 7 != 2, 7, 9
2, 7 != 2, 2
x=2, y=3 == y=3, x=2
x=2, y=3 != x=3, y=2
\{5\} == 5
1 \pm \sqrt{19} == 1-\sqrt{19}, 1+\sqrt{19}
\{1\pm\sqrt{5},-2\} == -2, 1+\sqrt5, 1-\sqrt5
(1,2), (3,4) == (3,4), (1,2)
(1,2), (3,4) != (2,1), (4,3)
30^\circ, 60^\circ == 60, 30
(-\infty,2)\cup(3,\infty) == (3,+\infty) \cup (-\infty,2)
(-\infty,2)\cup(3,\infty) != (-\infty,2]\cup(3,\infty)
\begin{pmatrix}1/2\\5\end{pmatrix} == \begin{bmatrix} 0.5 \\ 5 \end{bmatrix}
\begin{pmatrix}1&2\\3&4\end{pmatrix} != \begin{pmatrix}1&3\\2&4\end{pmatrix}
\emptyset == \{\}
27 == \textbf{27}
27 == **27**
27 == \boxed{27}
27 == twenty-seven
5 == \text{five apples}
\text{(C)} == C
C == \textbf{(C)}
\text{Evelyn} == evelyn
\text{no solution} == \text{No solution.}
\text{even} != \text{not even}
no != on
dog != god
10:00 == 10:00 \text{ AM}
9:30 == 09:30
10:00 \text{ a.m.} != 10:00 \text{ PM}
1:15 != 2:30
3:4 == 3 : 4
213_5 == 213_{5}
213_5 == 213
213_5 != 214_5
x_1 != x_2
8 != 7, 8
8 != 8 \text{ or } 9
8 != 8 or 9
8 != 8 \text{ or more}
8 != \text{at least } 8
8 != 8 \text{ is wrong}
8 != 7 \text{ to } 8
8 != 8 \text{ to } 9
8 != 8 \text{ maybe}
8 != x = 7 \text{ or } x = 8
8 != \{7, 8\}
8 != 7/8
8 != 8?
8 != \text{}
0 != \text{}
0.5 == \frac{1}{2} \text{ or } 0.5
007 == 7
6.0 == 6
0.3333333333333333 == \frac{1}{3}
1.4142135623730951 == \sqrt{2}
2.9999999999999996 == 3
3 != 2.9999999999999996
0.30000000000000004 != 0.3000001
1234567890123.5 != 1234567890123.6
12 != 9^{9^{9^{9}}}
12 != 99999999!
12 != 1e999999999
12 != (10^{4000})^{4000}
1 == 1^{10^{100}}
2^{30000} == 4^{15000}
2^{200} != 2^{200}+1
R-r != r-R
R-r == -r+R
2R != 2r
R != r
mg != Mg
no == No
B == b
\Omega t != \omega t
x_A - x_B != x_a - x_b
\frac{GMm}{R^2} == \frac{mMG}{R^2}
E + e == e + E
R=5, r=3 != r=5, R=3
R=5, r=3 == r=3, R=5
(1,2,3) == z=3, x=1, y=2
(1,2,3) != z=1, x=2, y=3
(2,3) == m=2, b=3
(y,x)=(2,3) == x=3, y=2
(x,y)=(2,3) != (y,x)=(2,3)
(3,8) != x=3 \text{ or } x=8
x=4, y=9 == (4,9)
x=4, y=9 != 9, 4
x=4, y=9 == (y,x)=(9,4)
x=4, y=9 != a=4, b=9
x_1=3, x_2=8 == 8, 3
x_1=3, x_2=8 != y=3, y=8
800000 == 8 \text{ lakhs}
2 != 2 \text{ crore}
3 != 3 \text{ Millionen}
5 != 5 \text{ млн}
150000000 == 1.5亿元
7 != 7万元
3 != 3万5千
7 == 7千米
7000 != 7千米
250米 != 250千米
250 \text{ m} == 250米
12平方厘米 == 12 \text{ cm}^2
12厘米 != 12平方厘米
26个 == 26个苹果
36 != 36或37
36 != 36不对
36 != 36以上
4 != 4的平方
2, 7 == x=7或x=2
15 == 15\,(\text{cm}^2)
15 == 15 [m]
15 == 15(元)
2 != 2(x)
2 != 2(ab)
8 != 8 (maybe)
3.7 \text{ m/s}^2 == 3.7\,\mathrm{m\,s^{-2}}
3.7 \text{ m/s} != 3.7\,\mathrm{m\,s^{-2}}
3.7 \text{ m/s} == 3.7\,\mathrm{m\cdot s^{-1}}
29 \text{ J/(mol K)} == 29\,\mathrm{J\,mol^{-1}\,K^{-1}}
58 \text{ kJ/mol} != 58 \text{ J/mol}
6 == 6\,\mathrm{kg \cdot m^2 \cdot s^{-1}}
22 == 22\,\Omega
22 \text{ ohms} == 22 Ω
22\,\Omega != 22\text{ k}\Omega
5 == 5\,\mu\text{m}
5\text{ m} != 5\,\mu\text{m}
2 != 2mv
45 != 45\text{ N}\cdot x
\begin{pmatrix}1&2\end{pmatrix} == \left(\begin{matrix}1&2\end{matrix}\right)
\begin{pmatrix}1&2\\3&4\end{pmatrix} != \left|\begin{array}{cc}1&2\\3&4\end{array}\right|
\{x \in \mathbb{R} : 1 < x \le 3\} == (1, 3]
\{x \mid x \ne 2\} == (-\infty,2)\cup(2,\infty)
\{x \in \mathbb{Z} \mid x > 1\} != (1, \infty)
x < 1 \text{ or } x > 3 == 3 < x \text{ or } x < 1
x < 1 \text{ or } x > 3 != x < 1 \text{ and } x > 3
1 < x < 3 == x > 1 \text{ and } x \lt 3
1 < x < 3 != x > 1 \text{ or } x < 3
x > 2 != y > 2
x > 2 != x > 2 \text{ or } x < 2
x > a == a < x
30 == \angle ABC = 30^\circ
6 == S_{\triangle ABC} = 6
6 == \overline{AB} = 6
6 == |\vec{a}| = 6
6 == f^{-1}(2) = 6
6 == P(A|B) = 6
6 == 面积 = 6
6 != |x| = 6
x_{\min}=2 != x_{\max}=2
1 != \omega^3 = 1
5 != 9 - 3 = 5
5 != x = 4 = 5
3.33 == \frac{10}{3} = 3.33
33 == 100/3 = 33
0.35 == 35\% = 0.35
8 != 8 \text{ but I doubt it}
8 != 8 \text{ isn't right}
"""


def correct(answer, response):
    return graders.grade(Problem("", answer), response).correct


def test_threads_get_the_same_verdicts():
    with ThreadPoolExecutor(8) as threads:
        verdicts = threads.map(lambda case: correct(case["answer"], case["response"]), CASES)
    assert list(verdicts) == [case["correct"] for case in CASES]


@pytest.mark.parametrize("line", FURTHER.strip().splitlines())
def test_further_answers_of_each_kind(line):
    same = " == " in line
    reference, answer = line.split(" == " if same else " != ")
    verdict = graders.grade(Problem("", reference), rf"So it is $\boxed{{{answer}}}$.")
    assert (verdict.correct, verdict.failed) == (same, False), verdict


@pytest.mark.parametrize(
    ("answer", "response", "expected"),
    [
        ("32", r"$\boxed{31}$, or maybe $\boxed{32}$", False),
        ("32", r"\boxed{31} apples or \boxed{32} apples", False),
        ("32", "\\[\\boxed{31}\\]\nor\n\\[\\boxed{32}\\]", False),
        ("32", r"\boxed{30}, \boxed{31}, \boxed{32}", False),
        ("32", r"\boxed{31}\boxed{32}", False),
        ("32", r"\boxed{31}, or rather \boxed{32}", True),
        ("32", r"\boxed{31}. Or did I miss one? Yes: \boxed{32}", True),
        ("32", r"\boxed{32} \boxed{32}", True),
        ("-32", "\\boxed{\N{MINUS SIGN}32}", True),
        ("32", r"\boxed{32}. Put it in \boxed{}", False),
        ("32", r"<think>\boxed{32}</think> <think>Again", False),
        ("32", r"The prompt opened the reasoning. \boxed{31}</think>\boxed{32}", True),
        ("2, 7", r"The roots are $\boxed{7}$ and $\boxed{2}$.", True),
        ("7", r"The roots are $\boxed{2}$ and $\boxed{7}$.", False),
        (r"\frac{7}{2}", r"$\boxed{3\frac{1}{2}},$ or $\boxed{3.5}$ inches", True),
    ],
)
def test_which_box_counts(answer, response, expected):
    assert correct(answer, response) is expected


@pytest.mark.parametrize(
    ("response", "extracted", "reason"),
    [
        (r"\boxed{14\text{ cm}}", r"14\text{ cm}", "matches the reference"),
        (r"\boxed{15}", "15", "a different number"),
        (r"\boxed{14 km}", "14 km", "a different unit"),
        (r"\boxed{13} or \boxed{14}", "13 or 14", "several answers where one is wanted"),
        ("14", None, "no boxed answer"),
        (r"\boxed{14", None, "the last box is not closed"),
        (r"\boxed{ }", None, "the last box is empty"),
        (r"<think>\boxed{14}", None, "nothing follows the reasoning"),
    ],
)
def test_a_verdict_says_what_it_found_and_why(response, extracted, reason):
    verdict = graders.grade(Problem("", "14 cm"), response)
    assert (verdict.extracted, verdict.reason) == (extracted, reason)
