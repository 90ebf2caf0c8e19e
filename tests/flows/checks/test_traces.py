"""A run that would have no traces is refused early, and no other run is."""

import pytest

from nightschool.config.settings import parse_whole
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.tables import PROBLEMS, problem_row, write_rows
from nightschool.flows.checks.traces import check_traces, curated_problems, source_problems
from nightschool.flows.run import Run
from nightschool.types.problem import Problem

ANSWERS = "question,answer\nWhat is 1 + 1?,2\nWhat is 1 + 2?,3\n"
WORKED = "question,answer,solution\nWhat is 1 + 1?,2,\nWhat is 1 + 2?,3,One more than 2 is 3.\n"
NO_TEACHER = {"synthesize": {"enabled": False}}


def check(root, text, source=(), **sections):
    (root / "a.csv").write_text(text)
    (root / "held.csv").write_text(WORKED)
    sources = [{"path": "a.csv", **dict(source)}, {"path": "held.csv", "role": "test"}]
    settings = parse_whole({"data": {"sources": sources}} | NO_TEACHER | sections, "")
    workspace = Workspace(root)
    check_traces(workspace, settings, source_problems(workspace, settings))


@pytest.mark.parametrize(
    ("text", "source", "sections"),
    [
        (WORKED, {}, {}),
        (ANSWERS, {}, {"prompt": {"answer": "plain"}}),
        (ANSWERS, {}, {"synthesize": {"enabled": True}}),
        (ANSWERS, {}, {"sft": {"enabled": False}}),
        (ANSWERS, {"grader": "label"}, {}),
        (ANSWERS, {"grader": "none"}, {}),
        ("question\nWhat is 1 + 1?\n", {"teacher": {"model": {"model": "big"}}}, {}),
        ("question,answer\n", {}, {}),
    ],
)
def test_bare_answers_are_refused_only_if_nothing_makes_traces(tmp_path, text, source, sections):
    check(tmp_path, text, source, **sections)
    with pytest.raises(InputError, match=r"sft would have no traces.*prompt\.answer=plain"):
        check(tmp_path, ANSWERS)


def test_the_curated_problems_are_read_to_the_last(tmp_path):
    workspace, settings = Workspace(tmp_path), parse_whole(NO_TEACHER, "")
    workspace.output("curate")
    problems = [Problem(f"{n}?", "1") for n in range(300)]
    write_rows(workspace.split("train"), map(problem_row, problems), PROBLEMS)
    with pytest.raises(InputError, match="no traces"):
        check_traces(workspace, settings, curated_problems(workspace))
    problems.append(Problem("One?", "1", "It is 1."))
    write_rows(workspace.split("train"), map(problem_row, problems), PROBLEMS)
    check_traces(workspace, settings, curated_problems(workspace))


@pytest.mark.parametrize(
    ("targets", "kept", "checked"),
    [
        ([], [], True),
        (["difficulty"], [], False),
        ([], ["sft"], False),
        ([], ["synthesize"], False),
    ],
)
def test_a_run_is_checked_only_if_it_trains_on_new_traces(tmp_path, targets, kept, checked):
    graph = {"difficulty": [], "synthesize": ["difficulty"], "sft": ["synthesize"]}
    run = Run(Workspace(tmp_path), parse_whole(NO_TEACHER, ""), kept=kept, cached=[*graph])
    run.graph = graph
    run.up_to(targets)
    assert run._trains_on_new_traces == checked
