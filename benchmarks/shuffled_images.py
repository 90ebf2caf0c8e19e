"""Whether a model reads the images: its test accuracy when each problem is shown another's.

    python benchmarks/shuffled_images.py WORKSPACE [MODEL]

Chance is what the shuffled answers score against the references, which is what a perfect reader of
the wrong image would. Images are exchanged among the problems that ask the same question.
"""

import argparse
import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from nightschool.config.settings import read_settings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems
from nightschool.grading.graders import Graders
from nightschool.rollouts.policy import open_policy
from nightschool.types.problem import Problem

GREEDY = Decoding(max_tokens=24, temperature=0.0)


def exchanged(problems: list[Problem]) -> list[tuple[Problem, Problem]]:
    """Each problem, and the one whose images it is given."""
    alike = defaultdict(list)
    for problem in random.Random(0).sample(problems, len(problems)):
        alike[problem.question].append(problem)
    return [pair for own in alike.values() for pair in zip(own, [*own[1:], own[0]], strict=True)]


def main(workspace: Workspace, model: str) -> None:
    settings, problems = read_settings(workspace.params), read_problems(workspace.split("test"))
    pairs = exchanged(problems)
    shuffled = [replace(problem, images=other.images) for problem, other in pairs]
    with (
        open_policy(workspace, model, settings.prompt, settings.runtime) as policy,
        Graders(workspace.root) as graders,
    ):
        for name, asked in {"its own images": problems, "shuffled images": shuffled}.items():
            replies = [sample.text for (sample,) in policy.sample(asked, GREEDY, seed=0)]
            verdicts = graders.grade_all(asked, replies, lenient=True)
            print(f"{name}: {fmean(verdict.correct for verdict in verdicts):.1%}")
    print(f"chance: {fmean(problem.answer == other.answer for problem, other in pairs):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("model", nargs="?", default="quantize")
    options = parser.parse_args()
    main(Workspace(options.workspace.resolve()), options.model)
