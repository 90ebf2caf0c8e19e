"""Programs graded per second, on HumanEval's solutions.

NIGHTSCHOOL_DATASETS=path/to/datasets python benchmarks/programs.py [--json]
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from nightschool.config.stages.data import DataSettings, Source
from nightschool.data.ingest.read import Kept
from nightschool.data.ingest.summary import IngestSummary
from nightschool.data.sources.catalogue import catalogue
from nightschool.grading.graders import Graders
from nightschool.grading.sandbox.run import require_sandbox
from nightschool.types.problem import Problem
from nightschool.types.verdict import Verdict

Grading = Callable[[list[Problem], list[str]], Iterable[Verdict]]


def humaneval(folder: Path) -> list[Problem]:
    data = DataSettings(sources=[Source(path="humaneval/HumanEval.jsonl.gz", grader="code")])
    (origin,) = catalogue(folder, data.sources)
    return [row.problem for row in IngestSummary(data).read(origin) if isinstance(row, Kept)]


def one_at_a_time(problems: list[Problem], responses: list[str]) -> Iterable[Verdict]:
    return map(Graders(Path()).grade, problems, responses)


def on_all_cores(problems: list[Problem], responses: list[str]) -> Iterable[Verdict]:
    return Graders(Path()).grade_all(problems, responses)


def measure(name: str, grading: Grading, problems: list[Problem]) -> dict[str, float]:
    # A distinct comment in the tests keeps each measurement from hitting the grader's cache.
    problems = [replace(problem, answer=f"{problem.answer}\n# {name}") for problem in problems]
    responses = [problem.solution or "" for problem in problems]
    started = time.perf_counter()
    passed = sum(verdict.correct for verdict in grading(problems, responses))
    rate = len(problems) / (time.perf_counter() - started)
    return {"programs": len(problems), "passed": passed, "per_second": round(rate, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    folder = os.environ.get("NIGHTSCHOOL_DATASETS")
    if not folder:
        sys.exit("Set NIGHTSCHOOL_DATASETS to the folder that holds humaneval/HumanEval.jsonl.gz.")
    require_sandbox()

    problems = humaneval(Path(folder))
    ways: dict[str, Grading] = {"one at a time": one_at_a_time, "on all cores": on_all_cores}
    results = {name: measure(name, grading, problems) for name, grading in ways.items()}
    if as_json:
        print(json.dumps(results, indent=2))
        return
    for name, result in results.items():
        print(f"{name:14}", "{passed} of {programs} pass, {per_second} a second".format(**result))


if __name__ == "__main__":
    main()
