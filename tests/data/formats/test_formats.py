"""A file as people save it gives the same problems as a clean one."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightschool.core.errors import InputError
from nightschool.data.formats import reasons

PAIRS = [('Zoë pays €6, twelve times.\nWhat is the "total"?', "72"), ("Half of one?", "1/2")]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]
CSV = 'question,answer\n"Zoë pays €6, twelve times.\nWhat is the ""total""?",72\nHalf of one?,1/2\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
JSON = json.dumps(ROWS, indent=2, ensure_ascii=False)


def separated_by(delimiter):
    return (
        CSV.replace("n,a", f"n{delimiter}a")
        .replace(",72", f"{delimiter}72")
        .replace(",1/2", f"{delimiter}1/2")
    )


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(("name", "text"), [("a.csv", CSV), ("a.jsonl", JSONL), ("a.json", JSON)])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_change_nothing(read, name, text, line_end):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        result = read(name, text.replace("\n", line_end).encode(encoding))
        assert (result.pairs, result.set_aside) == (PAIRS, []), encoding


FORMS = {
    "semicolons.csv": separated_by(";"),
    "tabs.tsv": separated_by("\t"),
    "tabs.csv": separated_by("\t"),
    "bars.txt": separated_by("|"),
    "padded_cells.csv": separated_by("  ,  "),
    "excel_hint.csv": "sep=~\n" + separated_by("~"),
    "title.csv": "Week 3, by Sam\n\n;;\n" + separated_by(";"),
    "blank_rows.csv": CSV.replace("72\n", "72\n\n,\n  \n") + ",,\n\x1a",
    "padded_header.CSV": CSV.replace("question,answer", " Question , ANSWER: "),
    "repeated_header.csv": CSV.replace("72\n", "72\nquestion,answer\n"),
    "float.csv": CSV.replace("72", "72.0"),
    "guarded.csv": CSV.replace("1/2", '="1/2"'),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "integer.jsonl": JSONL.replace('"72"', "72"),
    "float.jsonl": JSONL.replace('"72"', "72.0"),
    "exponent.json": JSON.replace('"72"', "7.2e1"),
    "joined.jsonl": "".join(f"\ufeff{line}\n\n" for line in JSONL.splitlines()),
    "fenced.jsonl": f"```json\n{JSONL}```",
    "fenced.json": f"```json\n{JSON}\n```",
    "lines.json": JSONL,
    "lines.txt": JSONL,
    "list.jsonl": JSON,
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "last_comma.json": JSON.replace("}\n]", "},\n]"),
    "wrapped.json": json.dumps({"version": 2, "authors": [{"name": "Sam"}], "set": ROWS}),
    "by_id.json": json.dumps({"a": ROWS[0], "b": ROWS[1]}),
    "by_column.json": json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}),
    "pandas.json": json.dumps({k: {i: row[k] for i, row in enumerate(ROWS)} for k in ROWS[0]}),
    "plain.parquet": parquet(pa.Table.from_pylist(ROWS)),
    "packed.parquet.gz": gzip.compress(parquet(pa.Table.from_pylist(ROWS))),
    "packed.csv.gz": gzip.compress(CSV.encode("utf-16")),
    "packed.jsonl": gzip.compress(JSONL.encode()),
    "unpacked.jsonl.gz": JSONL,
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_problems(read, name):
    result = read(name, FORMS[name])
    assert (result.pairs, result.set_aside) == (PAIRS, [])


def test_only_line_ends_end_a_line(read):
    question = "One\u2028two\x85three\x0cfour"
    assert read("a.csv", f"question,answer\n{question},4").pairs == [(question, "4")]
    assert read("a.jsonl", f'{{"question": "{question}", "answer": 4}}').pairs == [(question, "4")]


def test_bad_json_lines_are_set_aside_and_the_rest_is_kept(read):
    lines = [
        b'{"question": "cut sho',
        b"[1, 2]",
        b"",
        b'{"question": "Q", "answer": 1, "answer": 2}',
        b'{"question": "Q", "answer": NaN}',
        b'{"question": " ", "answer": 1}',
        b'{"question": "Q", "answer": [[1, 2]]}',
        b'{"question": "half \\ud83d a pair", "answer": 1}',
        b'{"question": "Q", "answer": 0}',
    ]
    result = read("a.jsonl", b"\n".join(lines))
    assert result.pairs == [("Q", "0")]
    assert result.set_aside == [
        (1, reasons.BAD_JSON),
        (2, reasons.NOT_OBJECT),
        (4, reasons.TWIN_COLUMNS),
        (5, reasons.NO_ANSWER),
        (6, reasons.NO_QUESTION),
        (7, reasons.NOT_TEXT),
        (8, reasons.DAMAGED_TEXT),
    ]


def test_rows_of_a_json_file_know_their_lines_across_refills(read):
    rows = [{"question": f"Q{number}", "answer": number} for number in range(50)]
    result = read("a.json", json.dumps(rows, indent=1), limits={"row_characters": 100})
    assert [row.line for row in result.outcomes] == list(range(2, 202, 4))
    assert result.answers == [str(number) for number in range(50)]


def test_a_json_file_with_one_problem_gives_one(read):
    row = {**ROWS[1], "tags": ["a"], "extra_info": ROWS[0]}
    assert read("a.json", json.dumps(row, indent=2)).pairs == PAIRS[1:]


def test_broken_json_is_refused_at_its_line(read):
    with pytest.raises(InputError, match=r"a\.json, line 8, is not valid JSON"):
        read("a.json", JSON.replace('"1/2"', "1/2"))
    with pytest.raises(InputError, match="is not valid JSON"):
        read("a.json", JSON.removesuffix("]"))


def test_an_unclosed_quote_costs_only_its_own_row(read):
    result = read("a.csv", 'question,answer\n"Open,1\nTwo,2\n"Three, quoted",3\n"Open,4\nFive,5\n')
    assert result.answers == ["2", "3", "5"]
    assert result.set_aside == [(2, reasons.BAD_QUOTES), (5, reasons.BAD_QUOTES)]


def test_the_tail_of_a_broken_row_is_not_taken_for_a_question(read):
    result = read("a.csv", 'question,answer\n"Al says "two"\nand adds one",3\nA 4" nail?,4\n')
    assert result.answers == ["4"]
    assert result.set_aside == [(2, reasons.BAD_QUOTES), (3, reasons.BAD_QUOTES)]


def test_quotes_typed_by_hand_stay_in_the_text(read):
    result = read("a.tsv", 'question\tanswer\n"Ten" is how many?\t10\nA 3" nail?\t3\n')
    assert result.pairs == [('"Ten" is how many?', "10"), ('A 3" nail?', "3")]


@pytest.mark.parametrize("header", ["question,answer", "question,answer,,"])
def test_a_stray_delimiter_never_gives_a_wrong_answer(read, header):
    result = read("a.csv", f'{header}\n"Two\nlines",2\nHalf of 7?,3,5\n')
    assert result.set_aside == [(4, reasons.EXTRA_CELLS)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("frage,antwort\nQ,1\n", "no column for the question, only: frage, antwort"),
        ("question;result\nQ;1\n", r"no column for the answer.*columns\.answer"),
        ("question,Answer,answer\nQ,1,2\n", "two columns with one name"),
        (b"\xd0\xcf\x11\xe0" + bytes(60), "old or password-protected Excel"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (gzip.compress(CSV.encode())[:-9], "unfinished gzip"),
        (FORMS["plain.parquet"][:-9], "unfinished Parquet"),
        (b"PK\x03\x04 and no more", "not a sound xlsx"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_says_why(read, content, message):
    with pytest.raises(InputError, match=f"a.csv .*{message}"):
        read("a.csv", content)


def test_parquet_numbers_are_written_as_they_were_meant(read):
    answers = pa.array([0.1, 72.0, None], pa.float32())
    table = pa.table({"Problem": ["A", "B", "C"], "Target": answers, "blob": [b"\xff"] * 3})
    result = read("a.parquet", parquet(table))
    assert (result.answers, result.set_aside) == (["0.1", "72"], [(3, reasons.NO_ANSWER)])


def test_bad_text_in_parquet_costs_only_its_own_row(read):
    questions = pa.array([b"A", b"\xff", b"C"]).view(pa.string())
    result = read("a.parquet", parquet(pa.table({"question": questions, "answer": [1, 2, 3]})))
    assert (result.answers, result.set_aside) == (["1", "3"], [(2, reasons.DAMAGED_TEXT)])
