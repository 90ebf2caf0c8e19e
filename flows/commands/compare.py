"""`nightschool compare`."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich import box
from rich.table import Table
from typer import Argument, Option

from nightschool.core.console import console
from nightschool.core.text import excerpt, printable
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report.figures import size
from nightschool.types.measure import AGREEMENT, MEASURES, Measure, figures_by_measure

from ..terminal import print_timing, results, stdout_to_stderr

if TYPE_CHECKING:
    from ..compare import Comparison, Flip, GradedResponse

EXAMPLES = 2
"""How many won problems, and how many lost, are shown for each model."""

_SPLITS = {
    "dev": "Choose between models on dev, as here, and keep --split test for the one you report.",
    "test": "A model that is chosen by its test score will look better than it is. Choose on dev.",
}

Figures = Mapping[str, Any]


def compare(
    models: Annotated[
        list[str],
        Argument(
            metavar="MODEL...",
            help="A stage, champion, a release's id, EXPERIMENT:STAGE, a folder, a GGUF file, a "
            "hub name or served:NAME. Each is compared with the first.",
        ),
    ],
    split: Annotated[
        str, Option(metavar="dev|test", help="The problems to ask. Make choices on dev.")
    ] = "dev",
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    speed: Annotated[bool, Option("--speed", help="Also time each against the first.")] = False,
) -> None:
    """Compare models on the same held-out problems."""
    # The libraries read these as they are imported.
    os.environ.setdefault("TQDM_DISABLE", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from ..compare import compare_models

    with stdout_to_stderr():
        comparison = compare_models(Workspace.find(), models, split, Path.cwd(), speed=speed)
    if as_json:
        print(json.dumps(comparison.as_json()))
    else:
        _print(comparison)
    for warning in comparison.warnings:
        console.print(f"warning: {printable(warning)}")


def _print(comparison: "Comparison") -> None:
    first = next(iter(comparison.models))
    parts = {name: figures_by_measure(figures) for name, figures in comparison.models.items()}
    sizes = {name: figures["bytes"] for name, figures in comparison.models.items()}
    for measure in MEASURES:
        if not (models := {name: own[measure] for name, own in parts.items() if measure in own}):
            continue
        problems = measure.problems(next(iter(models.values()))["n"], comparison.split)
        results.print(f"\n{measure.name.capitalize()} on {problems}", style="bold", soft_wrap=True)
        results.print(_table(measure, models, first, sizes), "")
        for line in _cautions(measure, models):
            print(printable(line))
        for name, flips in comparison.flipped.items():
            if name in models and first in models:
                own = [each for each in flips if each.model_labelled == (measure == AGREEMENT)]
                lines = _difference(measure, name, first, models[name], own)
                print(*map(printable, lines), "", sep="\n")
    if comparison.timing:
        print_timing(comparison.timing)
    if any(comparison.flipped.values()):
        print("--json lists every problem that was won or lost, with both responses.")
    print(_SPLITS[comparison.split])


def _table(
    measure: Measure, models: Mapping[str, Figures], first: str, sizes: Mapping[str, int | None]
) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("model", overflow="fold")
    tokens = ["tokens"] if measure.is_share else []
    for heading in (measure.heading, "95% interval", "gain on first", *tokens, "size"):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, figures in models.items():
        stored = sizes[name]
        table.add_row(
            printable(name),
            measure.text(figures[measure.key]),
            measure.interval(figures["ci95"]),
            "" if name == first else measure.gain(figures["gain_ci95"]),
            *([f"{figures['mean_tokens']:.0f}"] if tokens else []),
            "" if stored is None else size(stored),
        )
    return table


def _cautions(measure: Measure, models: Mapping[str, Figures]) -> Iterator[str]:
    """What lowers a score other than wrong answers."""
    fate = "score 0" if measure.is_share else "are scored in windows"
    for name, figures in models.items():
        if count := figures["prompts_too_long"]:
            yield f"The context of {name} is too short for {count:,} problems, which {fate}."
        if count := figures.get("grader_failures"):
            yield f"{count:,} answers of {name} could not be graded, and count as wrong."


def _difference(
    measure: Measure, name: str, first: str, figures: Figures, flips: Sequence["Flip"]
) -> Iterator[str]:
    """Whether the model differs from the first by more than noise, and on which problems."""
    low, high = figures["gain_ci95"] or (0, 0)
    if low > 0 or high < 0:
        verdict = f"{name} is {'better' if low > 0 else 'worse'} than {first}, by more than noise."
    else:
        verdict = f"The difference between {name} and {first} cannot be told from noise."
    if not measure.is_share:
        yield verdict
        return
    won, lost = ([each for each in flips if each.change == change] for change in ("won", "lost"))
    yield f"{verdict} Problems won: {len(won):,}, lost: {len(lost):,}."
    for flip in (*won[:EXAMPLES], *lost[:EXAMPLES]):
        yield f"  {flip.change:4}  {excerpt(flip.question, 72)}"
        said = f"{first}: {_said(flip.first)}", f"{name}: {_said(flip.other)}"
        yield f"        {' | '.join([f'answer: {excerpt(flip.answer, 30)}', *said])}"


def _said(graded: "GradedResponse") -> str:
    return "(no answer)" if graded.extracted is None else excerpt(graded.extracted, 30)
