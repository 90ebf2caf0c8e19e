"""The forms that a final answer may take, and the instruction that asks for each."""

from typing import Annotated

from pydantic import AfterValidator

BOXED, PLAIN = "boxed", "plain"
SLOT = "{answer}"
"""What stands for the answer in a pattern."""


def _checked(form: str) -> str:
    if form not in (BOXED, PLAIN) and form.count(SLOT) != 1:
        raise ValueError(f"give boxed, plain, or a pattern with {SLOT} once, as 'Answer: {SLOT}'")
    if form.strip() == SLOT:
        return PLAIN
    if form not in (BOXED, PLAIN) and not form.partition(SLOT)[0].strip():
        raise ValueError(f"put text before {SLOT}, which shows where the answer starts")
    return form


AnswerFormat = Annotated[str, AfterValidator(_checked)]


def instruction(form: str) -> str:
    if form == BOXED:
        return "Solve step by step. Put the answer in \\boxed{}."
    if form == PLAIN:
        return "Reply with the answer alone."
    return f"Solve step by step. End with the answer in this form: {form.replace(SLOT, '...')}"
