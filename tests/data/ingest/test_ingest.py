import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightschool.config.stages.data import DataSettings
from nightschool.core.errors import InputError
from nightschool.core.records import read_manifest
from nightschool.core.workspace import Workspace
from nightschool.data import tables
from nightschool.data.ingest import outputs
from nightschool.stages import ingest


def write(root, name, good, bad=0):
    path = root / "data/raw" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [{"question": f"{name} {number}?", "answer": number} for number in range(good)]
    path.write_text("\n".join(map(json.dumps, rows + [{"question": "Unanswered?"}] * bad)))


def run(root, **data):
    ingest.run(Workspace(root), DataSettings.model_validate(data))
    return root / "artifacts/ingest"


def test_every_row_is_accounted_for(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(outputs, "ROWS_PER_BATCH", 7)
    write(tmp_path, "main.jsonl", good=30, bad=1)
    write(tmp_path, "exam.jsonl", good=2)
    write(tmp_path, "notes.doc", good=1)
    exam = {"path": "data/raw/exam.jsonl", "role": "test", "cap": 1, "tags": ["t"]}
    folder = run(tmp_path, sources=["data/raw", exam])

    assert pq.read_schema(folder / "problems.parquet") == tables.INGESTED
    rows = tables.read_rows(folder / "problems.parquet")
    assert [row["answer"] for row in rows] == [str(n) for n in (*range(2), *range(30))]
    assert [rows[1][key] for key in ("source", "role", "cap", "tags", "file", "line")] == (
        ["exam", "test", 1, ["t"], "data/raw/exam.jsonl", 2]
    )
    assert tables.read_rows(folder / "set_aside.parquet") == [
        {
            "file": "data/raw/main.jsonl",
            "line": 31,
            "reason": "no answer",
            "excerpt": "question: Unanswered?",
        }
    ]
    manifest = read_manifest(folder)
    assert manifest["counts"] == {"read": 33, "kept": 32, "set_aside": 1}
    assert manifest["reasons"] == manifest["sources"]["main"]["reasons"] == {"no answer": 1}
    assert list(manifest["sources"]) == ["exam", "main"]
    said = capsys.readouterr().err
    assert "data/raw/notes.doc: skipped" in said
    assert "data/raw/main.jsonl, line 31: no answer" in said


def test_outputs_are_the_same_bytes_in_another_place(tmp_path):
    def output_bytes(root):
        write(root, "a.jsonl", good=30, bad=1)
        return {path.name: path.read_bytes() for path in run(root).iterdir()}

    assert output_bytes(tmp_path / "one") == output_bytes(tmp_path / "two")


def test_an_earlier_output_is_not_written_in_place(tmp_path):
    write(tmp_path, "a.jsonl", good=1)
    (tmp_path / "cached").hardlink_to(run(tmp_path) / "problems.parquet")
    write(tmp_path, "a.jsonl", good=2)
    run(tmp_path)
    assert len(tables.read_rows(tmp_path / "cached")) == 1


@pytest.mark.parametrize("text", ["=cmd|' /C calc'!A0", "+1+1", "-1+1", "@SUM(1)", "\t =1+1"])
def test_the_list_of_bad_rows_holds_no_formula(tmp_path, text):
    row = {"file": text, "line": 2, "reason": text, "excerpt": text}
    plain = {"file": "a.csv", "line": 3, "reason": "no answer", "excerpt": "1 + 1 = ?"}
    table = pa.Table.from_pylist([row, plain], outputs.SET_ASIDE)
    pq.write_table(table, tmp_path / "set_aside.parquet")
    outputs.export_set_aside(tmp_path, tmp_path / "list.csv")
    _, *listed = csv.reader((tmp_path / "list.csv").read_text().splitlines())
    assert listed == [
        [f"'{text}", "2", f"'{text}", f"'{text}"],
        ["a.csv", "3", "no answer", "1 + 1 = ?"],
    ]


def test_too_many_bad_rows_stop_the_run_and_leave_a_list(tmp_path):
    write(tmp_path, "a.jsonl", good=15, bad=5)
    with pytest.raises(InputError) as failure:
        run(tmp_path)
    for part in ("5 of 20 rows (25.0%)", "a.jsonl, line 16", "logs/ingest/set_aside.csv"):
        assert part in str(failure.value)
    evidence = tmp_path / "logs/ingest/set_aside.csv"
    listed = csv.DictReader(evidence.read_text().splitlines())
    assert [int(row["line"]) for row in listed] == [16, 17, 18, 19, 20]

    assert read_manifest(run(tmp_path, max_set_aside=0.25))["counts"]["kept"] == 15
    assert not evidence.exists()


def test_a_small_source_cannot_vanish_in_a_large_one(tmp_path):
    write(tmp_path, "large.jsonl", good=100)
    write(tmp_path, "small.jsonl", good=0, bad=2)
    with pytest.raises(InputError, match=r"small\.jsonl has no usable row"):
        run(tmp_path)


def test_an_empty_file_is_tolerated_only_among_others_in_a_folder(tmp_path):
    write(tmp_path, "empty.jsonl", good=0)
    with pytest.raises(InputError, match=r"empty\.jsonl has no rows"):
        run(tmp_path)
    write(tmp_path, "full.jsonl", good=1)
    assert read_manifest(run(tmp_path))["notes"] == ["data/raw/empty.jsonl: there are no rows"]
    with pytest.raises(InputError, match=r"empty\.jsonl has no rows"):
        run(tmp_path, sources=["data/raw", {"path": "data/raw/empty.jsonl", "role": "test"}])


def test_a_test_file_that_would_be_trained_on_is_pointed_out(tmp_path):
    write(tmp_path, "test.jsonl", good=1)
    assert "role: test" in read_manifest(run(tmp_path))["notes"][0]


def test_a_note_on_many_files_is_said_briefly_and_recorded_in_full(tmp_path, capsys):
    write(tmp_path, "a.jsonl", good=1)
    for number in range(5):
        write(tmp_path, f"{number}.doc", good=1)
    assert len(read_manifest(run(tmp_path))["notes"]) == 5
    assert "the same holds for 2 more of the files" in capsys.readouterr().err


def test_the_public_data_sets_load_unchanged(tmp_path, datasets_folder):
    names = ("gsm8k", "math500", "svamp")
    folder = run(tmp_path, sources=[str(datasets_folder / name) for name in names], max_set_aside=0)
    sources = read_manifest(folder)["sources"]
    assert {name: source["kept"] for name, source in sources.items()} == (
        {"train": 7473, "gsm8k-test": 1319, "math500-test": 500, "SVAMP": 1000}
    )

    def problems(*names):
        return [p for p in tables.read_problems(folder / "problems.parquet") if p.source in names]

    for problem in problems("train", "gsm8k-test"):
        assert problem.answer.replace(",", "").removeprefix("-").isdecimal()
        assert not any(mark in problem.solution for mark in ("<<", ">>", "####"))
    with (datasets_folder / "math500/test.jsonl").open(encoding="utf-8") as lines:
        assert [(p.question, p.answer) for p in problems("math500-test")] == [
            (row["problem"].strip(), row["answer"].strip()) for row in map(json.loads, lines)
        ]
    assert [(p.question, p.answer) for p in problems("SVAMP")] == [
        (f"{row['Body'].strip()} {row['Question'].strip()}", str(int(row["Answer"])))
        for row in json.loads((datasets_folder / "svamp/SVAMP.json").read_bytes())
    ]
