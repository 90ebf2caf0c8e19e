from pathlib import Path

import pytest

from nightschool.grading.graders import Graders
from nightschool.types.problem import Problem

graders = Graders(Path())

QUESTION = "Tom has 9 apples and eats 4. How many are left?"


def lenient(answer, response):
    return graders.grade(Problem(QUESTION, answer), response, lenient=True)


@pytest.mark.parametrize(
    "response",
    [
        "5",
        "The answer is 5. I checked it 2 times.",
        "The answer is 6. No, the answer is 5.",
        "**Final Answer:** 5 apples\nThat took 2 steps.",
        "**Answer: 5**",
        "### Final Answer\n\n5\n\nThat took 2 steps.",
        "The final answer is: $5$. I hope 1 try was enough.",
        "The final answer is\n\\[\n5\n\\]\nafter 2 steps",
        "The answer is 5 apples, because 1 + 3 were eaten.",
        "The answer is 9 - 4 = 5.",
        "The answer is that after eating 4, Tom has 5.",
        "The answer is five.",
        "9 - 4 = 5\n#### 5\nThat took 2 steps.",
        "<answer>5</answer> in 2 steps",
        "#### 1. Subtract\nWe get 5, so the answer is correct.",
        "9-4=5",
        '```json\n{\n  "final_answer": "5",\n  "steps": 2\n}\n```',
        "吃了4个以后还剩5个。",
        "答案是5个。一共用了2步。",
        "사과는 5개입니다.",
        f"{QUESTION} 5",
        "Tom has 5 apples left after eating 4.",
        "Step 1: 9 - 4 = 5\nStep 2: Count the",
        "1. Subtract to get 5.\n2. Write it down.",
        "They cost $5.00.",
        "The area is 5 cm^2.",
        "Tom has five apples left.",
        "9 - 4 = 5\n\nQuestion: Ann has 7 pens and loses 1.\nAnswer: 6",
        "Question: Tom has 9 apples.\nAnswer: 5\n\nQuestion: Ann has 7 pens.\nAnswer: 7",
        "He has 5.<|im_end|>\n<|im_start|>user\nAnd 2 more?",
        r"Tom has 5. I put the final answer in \boxed{}.",
        r"\boxed{5} \boxed{5} \boxed{",
        r"<think>Maybe 6.</think>It is 5.",
    ],
)
def test_an_answer_without_a_box_counts_only_when_lenient(response):
    assert lenient("5", response).correct
    assert not graders.grade(Problem(QUESTION, "5"), response).correct


@pytest.mark.parametrize(
    "response",
    [
        "",
        "I cannot tell.",
        "It could be 5, but I get 6.",
        "The answer is 6. It is more than 5.",
        r"\boxed{6}. The answer is 5.",
        r"\boxed{5} is wrong, it should be \boxed{6",
        "The answer is 5 or 6.",
        "The answer is 6 or 5.",
        "The answer is $5$ or $6$.",
        "The answer is 5, 6, 7 or 8.",
        "He has 6 or 5.",
        "The answer is not 5.",
        "The answer is -5.",
        "The answer is 5 million.",
        "It is 0.5",
        "It is 1/5",
        "It is 15",
        "还剩15个。",
        "还剩5万个。",
        "还剩6个或5个。",
        "不是5个。",
        '{"answer": 6, "steps": 5}',
        "It is 2^5",
        r"It is \sqrt{5}",
        "Step 5: think",
        "<think>The answer is 5",
    ],
)
def test_mentioning_the_right_number_is_not_enough(response):
    assert not lenient("5", response).correct


@pytest.mark.parametrize(
    ("answer", "response"),
    [
        ("-3", "It falls to -3 degrees."),
        ("-3", "The balance is -$3."),
        ("7", "Read pages 3-7"),
        ("1250.5", "It comes to $1,250.50, in all."),
        ("0.75", "That leaves 3/4 of it."),
        ("0.75", r"That leaves $\frac{3}{4}$ of it."),
        ("19", "The numbers involved are 17, 18 and 19"),
        ("4", "Twice 4 is 8, and 8 - 4 = 4"),
        ("2000000", "About 2 million people."),
        ("10:30", "They arrive at 10:30."),
        (r"3\sqrt{5}", r"The answer is $\sqrt{45}$ units, as 45 = 36 + 9."),
        ("x^2-9", "Expanding gives $(x-3)(x+3) = x^2 - 9$."),
        ("2, 7", "The answer is 7 and 2."),
        ("(4,-1)", "The answer is the point $(4, -1)$."),
        (r"\text{odd}", "The answer is odd, since 3 is."),
        (r"\text{odd}", "Odd."),
    ],
)
def test_answers_of_other_forms(answer, response):
    assert lenient(answer, response).correct
