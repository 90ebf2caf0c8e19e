"""Give each training problem one right chain of thought: its worked solution, or a teacher's."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

from nightschool.config.expectations import Expectations
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import SynthesizeSettings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.records import write_manifest
from nightschool.core.spool import Mapped, Spool
from nightschool.core.workspace import Workspace
from nightschool.data.difficulty import ROUTES, routed_problems
from nightschool.data.tables import TRACES, stream_problems, stream_rows, write_rows
from nightschool.data.validation.validate import validate
from nightschool.models.checkpoint import named_checkpoint
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import ModelReference, Policy, open_policy
from nightschool.rollouts.rejection_sampling import (
    Trace,
    best_of,
    demonstrations,
    each_worked_solution,
    shortest,
)
from nightschool.rollouts.search.teacher import SearchingTeacher
from nightschool.rollouts.streaming import Rollouts
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.rollouts.verdict_cache import VerdictCache
from nightschool.types.message import Message, as_turns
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
    routed = routed_problems(workspace, wanted, "synthesize.routes")
    labelled = Spool(workspace.scratch(), (each for each in routed if each[0].labelled))
    problems: Mapped[Problem] = Mapped(itemgetter(0), labelled)
    toolbox = Toolbox.load(workspace.root, prompt.tools) if prompt.tools else None
    sampled_with: dict[str, str] = {}
    faults = Counter(samples_refused=0, grader_failures=0)
    searched: dict[str, int] = {}

    def ask(teacher: Policy[Any], places: list[int], shots: list[Message]) -> None:
        rollouts = Rollouts(
            policy=teacher,
            graders=graders,
            decoding=synthesize,
            seed=seed,
            lenient=False,
            summarize=partial(best_of, min_tokens=synthesize.min_tokens),
            examples=shots,
            cache=VerdictCache.of(workspace, "synthesize", synthesize.min_tokens),
            section="synthesize",
        )
        budgets = (
            synthesize.hard_samples if labelled[place][1] == "hard" else synthesize.samples
            for place in places
        )
        results = rollouts.run((problems[place] for place in places), budgets)
        keep(places, (best for _, best in results))
        sampled_with.update(teacher.sampled_with())

    def keep(places: list[int], results: Iterable[dict[str, Any]]) -> None:
        for place, best in zip(places, results, strict=True):
            if best["response"] is not None:
                rival = traces[place] if synthesize.solutions == "compete" else None
                traces[place] = shortest(
                    [rival, Trace(best["response"], "teacher", best.get("episode"))]
                )
            faults.update({name: best[name] for name in faults})

    def missing() -> list[int]:
        return [place for place, trace in enumerate(traces) if not trace]

    def rows_so_far() -> Iterator[dict[str, Any]]:
        for problem, trace in zip(problems, traces, strict=True):
            if trace:
                yield trace.row(problem)
        yield from demonstrations(stream_problems(workspace.split("train")))

    with open_graders(workspace, runtime) as graders:
        traces = Spool(workspace.scratch(), each_worked_solution(problems, graders, toolbox))
        refused = sum(bool(problems[place].solution) for place in missing())

        asked = missing() if synthesize.solutions == "first" else list(range(len(problems)))
        if synthesize.enabled and asked:
            model, shots = _teacher(workspace, synthesize), _shots(synthesize, toolbox)
            search = synthesize.search and SearchingTeacher(workspace, synthesize.search, runtime)
            with open_policy(workspace, model, prompt, runtime, int8=synthesize.int8) as teacher:
                ask(teacher, asked, shots)
                if search and (asked := missing()):
                    say(f"Searching for the {len(asked):,} problems without a trace.")
                    unsolved = (problems[place] for place in asked)
                    beams = search.run(teacher, graders, unsolved, synthesize, seed, shots)
                    keep(asked, (best_of(each, synthesize.min_tokens) for each in beams))
                    searched["by_search"] = len(asked) - len(missing())

        training = synthesize.self_training
        for number in range(1, 1 + (training.rounds if training else 0)):
            known, asked = Spool(workspace.scratch(), rows_so_far()), missing()
            if not (training and known and asked):
                break
            # Imported late, because it imports torch and the stage may otherwise never need it.
            from nightschool.training.self_training import self_taught

            say(f"Self-training on {len(known)} traces, for the {len(asked)} problems without one.")
            graders.close()  # Training needs the memory of any judge.
            with self_taught(workspace, number, known, training, prompt, seed, runtime) as policy:
                ask(policy, asked, [])
            if missing() == asked:
                break

    if synthesize.enabled and not any(rows_so_far()):
        raise InputError(
            f"None of the {len(traces)} problems has a worked solution or a right, well-formed "
            "answer from a teacher, so there is nothing to train on. Add solutions to the data, or "
            "give synthesize a stronger teacher, few_shot examples, more max_tokens or fewer "
            "min_tokens."
        )
    draft = workspace.scratch() / workspace.traces.name
    write_rows(draft, rows_so_far(), TRACES)
    validate(workspace, "synthesize", "traces", draft, expectations)
    shutil.move(draft, workspace.traces)

    origins = Counter(row["origin"] for row in stream_rows(workspace.traces, ["origin"]))
    without_trace = len(missing())
    counts = {
        "problems": origins.total() + without_trace,
        "from_solutions": origins["solution"],
        "from_teacher": origins["teacher"],
        "without_trace": without_trace,
        "solutions_refused": refused,
        **faults,
        **searched,
    }
    write_manifest(workspace.output("synthesize"), counts, **sampled_with)


def _shots(synthesize: SynthesizeSettings, toolbox: Toolbox | None) -> list[Message]:
    return as_turns(
        (shot.question, toolbox.worked(shot.response) if toolbox else shot.response)
        for shot in synthesize.few_shot
    )


def _teacher(workspace: Workspace, synthesize: SynthesizeSettings) -> ModelReference:
    """The teacher that the settings name, or the base model. A name there is never a stage's."""
    teacher = synthesize.teacher
    return named_checkpoint(workspace, teacher) if isinstance(teacher, str) else teacher or "base"
