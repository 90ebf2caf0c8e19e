"""Measure how often the base model solves each training problem, and route it by that."""

from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq

from nightschool.config.expectations import Expectations
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import DifficultySettings
from nightschool.core.console import say
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.difficulty import ROUTES, route
from nightschool.data.tables import DIFFICULTY, read_problems
from nightschool.data.validation.validate import validate
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import open_policy
from nightschool.types.verdict import Verdict


def run(
    workspace: Workspace,
    difficulty: DifficultySettings,
    prompt: PromptSettings,
    seed: int,
    expectations: Expectations,
    runtime: RuntimeSettings,
) -> None:
    problems = [p for p in read_problems(workspace.split("train")) if not p.is_demonstration]

    verdicts: list[list[Verdict]] = [[] for _ in problems]
    details: dict[str, object] = {}
    too_long = 0
    if difficulty.enabled and problems:
        # A problem without an answer has no pass rate, and is routed as learnable.
        samples = [difficulty.samples if problem.labelled else 0 for problem in problems]
        with open_policy(workspace, "base", prompt, runtime) as base:
            groups = base.sample(problems, difficulty, seed, samples=samples)
            details.update(base.sampled_with())
        with open_graders(workspace, runtime) as graders:
            groups = graded(groups, graders, lenient=True)
        verdicts = [[trajectory.verdict for trajectory in group] for group in groups]
        too_long = sum(any(each.prompt_too_long for each in group) for group in groups)

    rows = []
    for problem, group in zip(problems, verdicts, strict=True):
        decided = [verdict.correct for verdict in group if not verdict.failed]
        pass_rate = sum(decided) / len(decided) if decided else None
        rows.append(
            {
                "id": problem.id,
                "samples": len(decided),
                "correct": sum(decided),
                "pass_rate": pass_rate,
                "route": route(pass_rate, difficulty),
            }
        )
    table = pa.Table.from_pylist(rows, DIFFICULTY)
    validate(workspace, "difficulty", "difficulty", table, expectations)

    folder = workspace.output("difficulty")
    pq.write_table(table, folder / "difficulty.parquet")
    routed = Counter(row["route"] for row in rows)
    failures = sum(verdict.failed for group in verdicts for verdict in group)
    counts = {"problems": len(rows)} | {str(name): routed[name] for name in ROUTES}
    if too_long:
        warning = (
            f"The prompts of {too_long:,} of {len(rows):,} problems fill the base model's context, "
            "so they were never sampled and count as hard. Shorten them, or choose a model with a "
            "longer context."
        )
        say(f"warning: {warning}")
        counts["prompt_too_long"], details["warnings"] = too_long, [warning]
    write_manifest(folder, counts | {"grader_failures": failures}, **details)
