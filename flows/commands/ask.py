"""`nightschool ask`."""

import json
import os
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightschool.core.console import console
from nightschool.core.errors import InputError
from nightschool.core.text import printable
from nightschool.core.workspace import Workspace

from ..terminal import stdout_to_stderr

if TYPE_CHECKING:
    from ..ask import Answer

MODEL_HELP = "A stage, champion, a release's id, a folder and more. By default, the last made."
SEARCH_HELP = "Choose among samples with the scorer, and give a confidence."

ERRORS_SHOWN = 10


def ask(
    question: Annotated[str | None, Argument(help="The question, in quotes.")] = None,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help=MODEL_HELP)] = None,
    system: Annotated[
        str, Option(metavar="TEXT", help="A system message, which follows prompt.system.")
    ] = "",
    file: Annotated[
        str | None, Option("--file", metavar="FILE", help="Answer every row, as JSON Lines.")
    ] = None,
    source: Annotated[
        str | None, Option(metavar="NAME", help="The source to pose the file's rows like, or ''.")
    ] = None,
    column: Annotated[
        str | None, Option(metavar="NAME", help="The file's column of questions, or a template.")
    ] = None,
    search: Annotated[bool, Option("--search", help=SEARCH_HELP)] = False,
    images: Annotated[
        list[str] | None, Option("--image", metavar="FILE", help="Show an image. Repeat it.")
    ] = None,
) -> None:
    """Ask a model a question, or every question in a file."""
    if (question is None) == (file is None):
        raise InputError(
            'Give either a question, as in `nightschool ask "What is 2+3?"`, or --file FILE.'
        )
    if file is None and (source is not None or column is not None):
        raise InputError("--source and --column have no effect without --file.")
    if file is not None and images:
        raise InputError("--image goes with one question. A file's rows name their own images.")
    silence_libraries()
    from ..ask import ask_file, ask_question

    workspace, cwd = Workspace.find(), Path.cwd()
    if file is not None:
        _print(
            ask_file(
                workspace, file, model, system, source=source, column=column, cwd=cwd, search=search
            )
        )
    elif question is not None:
        with stdout_to_stderr():
            reply = ask_question(
                workspace, question, model, system, cwd, search=search, images=images or ()
            )
        print(printable(reply.response))
        if reply.confidence is not None:
            doubt = ", which is too low to rely on" if reply.abstained else ""
            console.print(f"The confidence is {reply.confidence:.0%}{doubt}.")


def silence_libraries() -> None:
    """Turn off the progress bars and warnings of loading a model. Call it before heavy imports."""
    os.environ.setdefault("TQDM_DISABLE", "1")  # tqdm reads this as it is imported.
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()


def _print(answers: "Generator[Answer]") -> None:
    """Print each answer as it comes, and fail at the end if any row got none."""
    from nightschool.data.formats.reasons import LEFT_OUT

    counts: Counter[str] = Counter()
    with closing(answers):
        while True:
            with stdout_to_stderr():
                answer = next(answers, None)
            if answer is None:
                break
            # JSON's escapes keep a model's control characters from the terminal.
            print(json.dumps(answer.as_json()), flush=True)
            if answer.error is None:
                counts.update(answered=1, cut_off=answer.finish == "length")
                counts.update(graded=answer.correct is not None, right=bool(answer.correct))
                counts.update(abstained=bool(answer.abstained))
            elif answer.error.startswith(LEFT_OUT):
                counts["left_out"] += 1
            else:
                counts["failed"] += 1
                if counts["failed"] <= ERRORS_SHOWN:
                    console.print(printable(f"{answer.file}, line {answer.line}: {answer.error}"))
    summary = {
        "answered": "{answered:,} answered",
        "graded": "{right:,} right of the {graded:,} with a verdict",
        "abstained": "{abstained:,} too doubtful to rely on",
        "cut_off": "{cut_off:,} cut off",
        "left_out": "{left_out:,} left out by the transform",
    }
    if said := [text.format_map(counts) for name, text in summary.items() if counts[name]]:
        console.print(f"Rows: {', '.join(said)}.")
    if counts["failed"]:
        raise InputError(
            f"{counts['failed']:,} of the rows got no answer. Each one's line has its `error`. "
            "Mend them and ask again: the other answers are cached."
        )
