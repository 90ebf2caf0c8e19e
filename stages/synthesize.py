"""Give each training problem one right chain of thought: its worked solution, or a teacher's."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from nightschool.config.endpoint import ServedModel
from nightschool.config.expectations import Expectations
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.sampling import Example, SynthesizeSettings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.difficulty import ROUTES, routed_problems
from nightschool.data.tables import TRACES
from nightschool.data.validation.validate import validate
from nightschool.models.checkpoint import named_checkpoint, stage_checkpoint
from nightschool.rollouts.rejection_sampling import shortest, teacher_trace, worked_solutions
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.types.problem import Problem

if TYPE_CHECKING:
    from nightschool.rollouts.policy import BasePolicy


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
    toolbox = Toolbox.load(workspace.root, prompt.tools) if prompt.tools else None
    traces = worked_solutions([problem for problem in routes if problem.labelled], toolbox)
    refused = sum(bool(problem.solution) and not trace for problem, trace in traces.items())

    sampled_with: dict[str, str] = {}
    faults = Counter(samples_refused=0, grader_failures=0)

    def ask(teacher: "BasePolicy[Any]", asked: list[Problem], shots: list[Example]) -> None:
        budgets = [
            synthesize.hard_samples if routes[problem] == "hard" else synthesize.samples
            for problem in asked
        ]
        examples = [
            (shot.question, toolbox.worked(shot.response) if toolbox else shot.response)
            for shot in shots
        ]
        groups = teacher.attempt(
            asked, synthesize, seed, lenient=False, samples=budgets, examples=examples
        )
        for problem, group in zip(asked, groups, strict=True):
            right = [teacher_trace(a.sample, a.verdict, synthesize.min_tokens) for a in group]
            rival = traces[problem] if synthesize.solutions == "compete" else None
            traces[problem] = shortest([rival, *right]) or traces[problem]
            faults["grader_failures"] += sum(each.verdict.failed for each in group)
            faults["samples_refused"] += sum(each.sample.finish == "refused" for each in group)
        sampled_with.update(teacher.sampled_with)

    asked = [p for p, trace in traces.items() if not (trace and synthesize.solutions == "first")]
    if synthesize.enabled and asked:
        ask(_teacher(workspace, synthesize.teacher, prompt, runtime), asked, synthesize.few_shot)
    training = synthesize.self_training
    for _ in range(training.rounds if training else 0):
        from nightschool.training.self_training import self_taught

        known = {problem.question: trace.response for problem, trace in traces.items() if trace}
        missing = [problem for problem, trace in traces.items() if not trace]
        if not (training and known and missing):
            break
        say(f"Self-training on {len(known)} traces, for the {len(missing)} problems without one.")
        with self_taught(workspace, known, training, prompt, seed, runtime) as policy:
            ask(policy, missing, [])
        del policy  # Its engine's memory is needed for the next round's training.
        if not any(traces[problem] for problem in missing):
            break

    rows = [
        {"id": problem.id, "question": problem.question, "answer": problem.answer, **vars(trace)}
        for problem, trace in traces.items()
        if trace
    ]
    if synthesize.enabled and not rows:
        raise InputError(
            f"None of the {len(traces)} problems has a worked solution or a right, well-formed "
            "answer from a teacher, so there is nothing to train on. Add solutions to the data, or "
            "give synthesize a stronger teacher, few_shot examples or more max_tokens."
        )
    table = pa.Table.from_pylist(rows, TRACES)
    validate(workspace, "synthesize", "traces", table, expectations)

    folder = workspace.output("synthesize")
    pq.write_table(table, folder / "traces.parquet")
    origins = Counter(row["origin"] for row in rows)
    counts = {
        "problems": len(traces),
        "from_solutions": origins["solution"],
        "from_teacher": origins["teacher"],
        "without_trace": len(traces) - len(rows),
        "solutions_refused": refused,
        **faults,
    }
    write_manifest(folder, counts, **sampled_with)


def _teacher(
    workspace: Workspace,
    teacher: str | ServedModel | None,
    prompt: PromptSettings,
    runtime: RuntimeSettings,
) -> "BasePolicy[Any]":
    # Imported late: with worked solutions for every problem, the stage never needs torch.
    from nightschool.rollouts.policy import Policy
    from nightschool.rollouts.served import ServedPolicy

    if isinstance(teacher, ServedModel):
        return ServedPolicy(workspace, teacher, prompt, runtime.endpoint)
    checkpoint = (
        named_checkpoint(workspace, teacher) if teacher else stage_checkpoint(workspace, "base")
    )
    return Policy(workspace, checkpoint, prompt, runtime)
