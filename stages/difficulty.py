"""Measure how often the base model solves each training problem, and route it by that."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nightschool.config.expectations import Expectations
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import DifficultySettings
from nightschool.core.console import say
from nightschool.core.records import write_manifest
from nightschool.core.spool import Spool
from nightschool.core.workspace import Workspace
from nightschool.data.difficulty import ROUTES, route
from nightschool.data.tables import DIFFICULTY, stream_problems
from nightschool.data.validation.validate import validate
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import open_policy
from nightschool.rollouts.streaming import Rollouts
from nightschool.rollouts.verdict_cache import VerdictCache
from nightschool.types.problem import Problem
from nightschool.types.trajectory import Trajectory


def run(
    workspace: Workspace,
    difficulty: DifficultySettings,
    prompt: PromptSettings,
    seed: int,
    expectations: Expectations,
    runtime: RuntimeSettings,
) -> None:
    train = stream_problems(workspace.split("train"))
    problems = Spool(workspace.scratch(), (each for each in train if not each.is_demonstration))

    rows = []
    details: dict[str, object] = {}
    totals: Counter[str] = Counter()
    if difficulty.enabled and problems:
        with (
            open_graders(workspace, runtime) as graders,
            open_policy(workspace, "base", prompt, runtime) as base,
        ):
            rollouts = Rollouts(
                policy=base,
                graders=graders,
                decoding=difficulty,
                seed=seed,
                lenient=True,
                summarize=_counts,
                cache=VerdictCache.of(workspace, "difficulty"),
                section="difficulty",
                judge_apart=True,
            )
            # A problem without an answer has no pass rate, and is routed as learnable.
            samples = (difficulty.samples if problem.labelled else 0 for problem in problems)
            for problem, counted in rollouts.run(problems, samples):
                rows.append(_row(problem, counted, difficulty))
                totals.update(counted)
            details |= base.sampled_with()
    else:
        rows = [_row(problem, _counts([]), difficulty) for problem in problems]

    table = pa.Table.from_pylist(rows, DIFFICULTY)
    validate(workspace, "difficulty", "difficulty", table, expectations)

    folder = workspace.output("difficulty")
    pq.write_table(table, folder / "difficulty.parquet")
    routed = Counter(row["route"] for row in rows)
    counts = {"problems": len(rows)} | {str(name): routed[name] for name in ROUTES}
    if too_long := totals["prompt_too_long"]:
        warning = (
            f"The prompts of {too_long:,} of {len(rows):,} problems fill the base model's context, "
            "so they were never sampled and count as hard. Shorten them, or choose a model with a "
            "longer context."
        )
        say(f"warning: {warning}")
        counts["prompt_too_long"], details["warnings"] = too_long, [warning]
    write_manifest(folder, counts | {"grader_failures": totals["failures"]}, **details)


def _counts(group: list[Trajectory]) -> dict[str, int]:
    decided = [each.verdict.correct for each in group if not each.verdict.failed]
    return {
        "samples": len(decided),
        "correct": sum(decided),
        "failures": len(group) - len(decided),
        "prompt_too_long": int(any(each.prompt_too_long for each in group)),
    }


def _row(problem: Problem, counts: dict[str, int], settings: DifficultySettings) -> dict[str, Any]:
    samples, correct = counts["samples"], counts["correct"]
    pass_rate = correct / samples if samples else None
    return {
        "id": problem.id,
        "samples": samples,
        "correct": correct,
        "pass_rate": pass_rate,
        "route": route(pass_rate, settings),
    }
