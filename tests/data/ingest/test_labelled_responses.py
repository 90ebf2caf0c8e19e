import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightschool.config.stages.scorer import ScorerSettings
from nightschool.core.errors import InputError
from nightschool.data.ingest.labelled_responses import read_labelled

STEPS = {"prompt": "Q", "completions": ["a", "b"], "labels": [True, False]}


def read(folder, kind, *rows, name="labels.jsonl"):
    if rows:
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    groups = read_labelled(folder, ScorerSettings(kind=kind, labels=name))
    return [
        ([m.content for m in each.messages], [(r.steps, r.labels) for r in each.responses])
        for each in groups
    ]


def test_the_responses_to_one_prompt_are_gathered_from_a_spreadsheets_csv(tmp_path):
    text = "Question;Response;Label\r\nQ;a;TRUE\r\nR;7;1.0\r\nQ;b;0\r\n"
    (tmp_path / "l.csv").write_text(text, encoding="utf-8-sig", newline="")
    assert read(tmp_path, "outcome", name="l.csv") == [
        (["Q"], [(("a",), (True,)), (("b",), (False,))]),
        (["R"], [(("7",), (True,))]),
    ]


def test_steps_are_read_alike_from_lists_and_from_text(tmp_path):
    pq.write_table(pa.Table.from_pylist([STEPS]), tmp_path / "l.parquet")
    (tmp_path / "l.csv").write_text(
        "prompt,completions,labels\nQ,\"['a', 'b']\",\"[True, False]\"\n"
    )
    for name in ("l.parquet", "l.csv"):
        assert read(tmp_path, "process", name=name) == [(["Q"], [(("a\n", "b"), (True, False))])]


def test_a_conversation_keeps_its_turns_and_each_pair_stays_apart(tmp_path):
    turns = [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}]
    pairs = ({"prompt": turns, "chosen": a, "rejected": b} for a, b in ("ab", "bc"))
    pq.write_table(pa.Table.from_pylist([*pairs]), tmp_path / "l.parquet")
    assert read(tmp_path, "pairwise", name="l.parquet") == [
        (["S", "Q"], [((a,), (True,)), ((b,), (False,))]) for a, b in ("ab", "bc")
    ]


@pytest.mark.parametrize(
    ("kind", "row", "message"),
    [
        ("outcome", {"prompt": "Q", "chosen": "a", "rejected": "b"}, "no `completion`"),
        ("outcome", {"prompt": "Q", "completion": "a"}, "no `label`"),
        ("outcome", {"prompt": "Q", "completion": "a", "label": 0.7}, "neither true nor false"),
        ("outcome", {"completion": "a", "label": True}, "no `prompt`"),
        ("process", {"prompt": "Q", "completion": "a", "label": True}, "no lists"),
        ("process", STEPS | {"labels": [True]}, "2 steps and 1 labels"),
        ("process", STEPS | {"completions": ["a", " "]}, "steps is empty"),
    ],
)
def test_a_row_that_could_be_misread_is_refused_by_its_line(kind, row, message, tmp_path):
    with pytest.raises(InputError, match=f"line 2.*{message}"):
        read(tmp_path, kind, STEPS, row)
