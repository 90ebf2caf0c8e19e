"""Give each training problem one right chain of thought: its worked solution, or a teacher's."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nightschool.config.expectations import Expectations
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import Example, SynthesizeSettings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.difficulty import ROUTES, routed_problems
from nightschool.data.tables import TRACES, read_problems, trace_row
from nightschool.data.validation.validate import validate
from nightschool.models.checkpoint import named_checkpoint
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import ModelReference, Policy, open_policy
from nightschool.rollouts.rejection_sampling import (
    demonstrations,
    shortest,
    teacher_trace,
    worked_solutions,
)
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.types.message import as_turns
from nightschool.types.problem import Problem


def run(
    workspace: Workspace,
    synthesize: SynthesizeSettings,
    prompt: PromptSettings,
    seed: int,
    expectations: Expectations,
    runtime: RuntimeSettings,
) -> None:
    wanted = synthesize.routes if synthesize.enabled else ROUTES
    routes = routed_problems(workspace, wanted, "synthesize.routes")
    shown = demonstrations(read_problems(workspace.split("train")))
    toolbox = Toolbox.load(workspace.root, prompt.tools) if prompt.tools else None
    sampled_with: dict[str, str] = {}
    faults = Counter(samples_refused=0, grader_failures=0)

    def ask(teacher: Policy[Any], asked: list[Problem], shots: list[Example]) -> None:
        budgets = [
            synthesize.hard_samples if routes[problem] == "hard" else synthesize.samples
            for problem in asked
        ]
        examples = as_turns(
            (shot.question, toolbox.worked(shot.response) if toolbox else shot.response)
            for shot in shots
        )
        groups = teacher.sample(asked, synthesize, seed, samples=budgets, examples=examples)
        for problem, group in zip(asked, graded(groups, graders, lenient=False), strict=True):
            right = [teacher_trace(each, synthesize.min_tokens) for each in group]
            rival = traces[problem] if synthesize.solutions == "compete" else None
            traces[problem] = shortest([rival, *right]) or traces[problem]
            written = [each for each in group if each.finish != "refused"]
            faults["grader_failures"] += sum(each.verdict.failed for each in written)
            faults["samples_refused"] += len(group) - len(written)
        sampled_with.update(teacher.sampled_with())

    def rows_so_far() -> list[dict[str, Any]]:
        found = [trace_row(p, each.response, each.origin) for p, each in traces.items() if each]
        return [*found, *shown]

    with open_graders(workspace, runtime) as graders:
        traces = worked_solutions([each for each in routes if each.labelled], graders, toolbox)
        refused = sum(bool(problem.solution) and not trace for problem, trace in traces.items())

        asked = [p for p, t in traces.items() if not (t and synthesize.solutions == "first")]
        if synthesize.enabled and asked:
            with open_policy(
                workspace, _teacher(workspace, synthesize), prompt, runtime
            ) as teacher:
                ask(teacher, asked, synthesize.few_shot)

        training = synthesize.self_training
        for _ in range(training.rounds if training else 0):
            known = rows_so_far()
            missing = [problem for problem, trace in traces.items() if not trace]
            if not (training and known and missing):
                break
            # Imported late, because it imports torch and the stage may otherwise never need it.
            from nightschool.training.self_training import self_taught

            say(
                f"Self-training on {len(known)} traces, "
                f"for the {len(missing)} problems without one."
            )
            graders.close()  # Training needs the memory of any judge.
            with self_taught(workspace, known, training, prompt, seed, runtime) as policy:
                ask(policy, missing, [])
            if not any(traces[problem] for problem in missing):
                break

    rows = rows_so_far()
    if synthesize.enabled and not rows:
        raise InputError(
            f"None of the {len(traces)} problems has a worked solution or a right, well-formed "
            "answer from a teacher, so there is nothing to train on. Add solutions to the data, or "
            "give synthesize a stronger teacher, few_shot examples, more max_tokens or fewer "
            "min_tokens."
        )
    table = pa.Table.from_pylist(rows, TRACES)
    validate(workspace, "synthesize", "traces", table, expectations)

    folder = workspace.output("synthesize")
    pq.write_table(table, folder / "traces.parquet")
    origins = Counter(row["origin"] for row in rows)
    counts = {
        "problems": len(traces) + len(shown),
        "from_solutions": origins["solution"],
        "from_teacher": origins["teacher"],
        "without_trace": sum(not trace for trace in traces.values()),
        "solutions_refused": refused,
        **faults,
    }
    write_manifest(folder, counts, **sampled_with)


def _teacher(workspace: Workspace, synthesize: SynthesizeSettings) -> ModelReference:
    """The teacher that the settings name, or the base model. A name there is never a stage's."""
    teacher = synthesize.teacher
    return named_checkpoint(workspace, teacher) if isinstance(teacher, str) else teacher or "base"
