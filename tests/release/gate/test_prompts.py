from nightschool.config.general import PromptSettings
from nightschool.core.workspace import Workspace
from nightschool.release.gate.prompts import accepting, released_prompt
from nightschool.types.problem import Problem


def prompt(tools):
    return PromptSettings.model_validate({"system": "Then.", "tools": tools})


def at_the_gate(then, today, root):
    manifest = {"system": "Then.", "settings": {"prompt": prompt(then).model_dump(mode="json")}}
    return released_prompt(manifest, Workspace(root), prompt(today))


def test_a_release_keeps_its_tools_but_not_its_leave_from_the_sandbox(tmp_path):
    then = {"python": {"unsafe_no_sandbox": True}, "calls": 9}
    assert at_the_gate(then, None, tmp_path) == prompt({"python": {}, "calls": 9})
    assert at_the_gate(then, then, tmp_path) == prompt(then)
    assert at_the_gate(None, then, tmp_path) == prompt(None)


def test_a_release_whose_tool_is_gone_can_still_be_examined(tmp_path, capsys):
    assert at_the_gate({"own": ["a.py:f"]}, {"python": {}}, tmp_path) == prompt({"python": {}})
    assert "is gone" in capsys.readouterr().err


def test_a_release_is_graded_in_the_form_that_it_was_taught(tmp_path, graders):
    then = {"system": "Then.", "settings": {"prompt": {"answer": "<a>{answer}</a>"}}}
    form = released_prompt(then, Workspace(tmp_path), PromptSettings()).answer
    problem = Problem("Capital of Peru?", "Lima", grader="exact")
    assert not graders.grade(problem, "<a>Lima</a>", lenient=True).correct
    assert graders.grade(accepting(problem, form), "<a>Lima</a>", lenient=True).correct
    older = released_prompt({"system": ""}, Workspace(tmp_path), PromptSettings(answer="plain"))
    assert older.answer == "boxed"
