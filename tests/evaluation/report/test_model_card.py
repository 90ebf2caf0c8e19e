from nightschool.config.settings import parse_settings
from nightschool.core.workspace import Workspace
from nightschool.evaluation.report.model_card import _use


def test_the_usage_gives_the_lines_that_each_training_question_ended_with(tmp_path):
    labelled = {"grader": "label", "labels": ["no", "maybe"], "show_labels": True}
    sources = [
        {"path": "a.csv", "instruction": "Pick one.", **labelled},
        {"path": "b.csv", "instruction": "Only scored.", "role": "benchmark"},
        {"path": "c.csv"},
    ]
    settings = parse_settings({"data": {"sources": sources}}, "")
    assert list(_use(Workspace(tmp_path), settings, "sft"))[2:] == [
        "The questions of a.csv ended with this, as yours should:",
        "    Labels: maybe, no\n    \n    Pick one.",
    ]
