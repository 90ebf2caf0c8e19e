"""`nightschool grade`: see what a grader makes of some responses."""

import json
from pathlib import Path
from typing import Annotated

import typer

from nightschool.grading.graders import GRADERS, find_grader
from nightschool.grading.responses import read_responses
from nightschool.progress import console


def grade(
    file: Annotated[Path, typer.Argument(help="JSON Lines, each with an answer and a response.")],
    lenient: Annotated[
        bool, typer.Option("--lenient", help="Also accept an answer that has no box.")
    ] = False,
    grader: Annotated[
        str, typer.Option(metavar="NAME", help=f"One of: {', '.join(GRADERS)}.")
    ] = "math",
) -> None:
    """Grade responses against their reference answers, and print each verdict as a line of JSON."""
    judge = find_grader(grader)
    rows = read_responses(file, grader)
    correct = failed = 0
    for problem, response in rows:
        verdict = judge(problem, response, lenient=lenient)
        correct += verdict.correct
        failed += verdict.failed
        shown = {"correct": verdict.correct, "extracted": verdict.extracted}
        print(json.dumps(shown | {"reason": verdict.reason}))
    undecided = f"; the grader could not decide {failed}" if failed else ""
    console.print(f"{correct} of {len(rows)} correct{undecided}")
