import json

import pytest

from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.curation.preferences import check_not_held_out
from nightschool.data.ingest.preferences import read_preferences
from nightschool.data.tables import PROBLEMS, problem_row, write_rows
from nightschool.types.problem import Problem


def said(*texts):
    roles = ("user", "assistant")[-len(texts) :]
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]


ASKED = [{"role": "user", "content": "Why?"}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.jsonl", json.dumps({"prompt": "Why?", "chosen": "So.", "rejected": "No."})),
        ("p.jsonl", json.dumps({"prompt": ASKED, "chosen": said("So."), "rejected": said("No.")})),
        ("p.json", json.dumps([{"chosen": said("Why?", "So."), "rejected": said("Why?", "No.")}])),
        ("p.csv", "Question,Chosen,Rejected\r\nWhy?,So.,No.\r\n"),
        ("p.csv", "prompt;chosen;rejected\nWhy?;So.;No.\n"),
    ],
)
def test_the_usual_shapes_are_read(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_preferences(tmp_path, name) == [("Why?", "So.", "No.", ())]


def test_a_pair_keeps_its_system_message_and_earlier_turns(tmp_path):
    history = [{"role": "system", "content": "Be brief."}, *said("Is it?", "Yes.")]
    row = {"chosen": history + said("Why?", "So."), "rejected": history + said("Why?", "No.")}
    (tmp_path / "p.jsonl").write_text(json.dumps(row | {"prompt": "Is it?"}))
    [pair] = read_preferences(tmp_path, "p.jsonl")
    assert pair[:3] == ("Why?", "So.", "No.")
    assert [message.as_record() for message in pair.history] == history


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"prompt": "Why?", "chosen": "So."}', "line 2, is no pair: it has no `rejected`"),
        ('{"prompt": "Why?", "chosen": "So.", "rejected": "So."}', "the same"),
        (json.dumps({"chosen": said("A?", "So."), "rejected": said("B?", "No.")}), "different"),
        ('{"prompt": ', "line 2, is no pair"),
    ],
)
def test_a_bad_row_is_named(row, message, tmp_path):
    (tmp_path / "p.jsonl").write_text('{"prompt": "A", "chosen": "B", "rejected": "C"}\n' + row)
    with pytest.raises(InputError, match=message):
        read_preferences(tmp_path, "p.jsonl")


def test_a_pair_for_a_held_out_problem_is_refused(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.output("curate")
    for split in ("dev", "gate", "test", "benchmark"):
        write_rows(workspace.split(split), [problem_row(Problem(f"In {split}?", "1"))], PROBLEMS)
    (tmp_path / "p.csv").write_text("prompt,chosen,rejected\nIn train?,a,b\n")
    check_not_held_out(
        workspace, "p.csv", (p.messages for p in read_preferences(tmp_path, "p.csv")), "pairs"
    )
    (tmp_path / "p.csv").write_text("prompt,chosen,rejected\nIn train?,a,b\nin  GATE?,a,b\n")
    with pytest.raises(InputError, match="1 of the gate problems"):
        check_not_held_out(
            workspace, "p.csv", (p.messages for p in read_preferences(tmp_path, "p.csv")), "pairs"
        )
