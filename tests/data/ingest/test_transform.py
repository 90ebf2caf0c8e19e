import json

import pytest

from nightschool.config.stages.data import DataSettings
from nightschool.core.errors import InputError
from nightschool.data.formats import reasons
from nightschool.data.ingest.summary import IngestSummary
from nightschool.data.sources.catalogue import catalogue

PLUGIN = """
def multiples(row):
    for factor in range(1, int(row["n"]) + 1):
        yield {"question": f"{factor} {row['what']}?", "answer": factor * 2}

def odd(row):
    return {"question": "Half?", "answer": row["n"] / 2} if row["n"] % 2 else None

def text(row):
    return "Q"
"""
RECORDS = [{"what": "pairs", "n": 2}, {"what": "twins", "n": 1}]


@pytest.fixture
def source(tmp_path):
    def source(function, content, name="a.json"):
        (tmp_path / "mine.py").write_text(PLUGIN)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return {"path": name, "transform": f"mine.py:{function}"}

    return source


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", RECORDS),
        ("a.json", {"Doubling": RECORDS}),
        ("a.json", dict(zip("xy", RECORDS, strict=True))),
        ("a.json", {"what": {"0": "pairs", "1": "twins"}, "n": {"0": 2, "1": 1}}),
        ("a.csv", "what,n\npairs,2\ntwins,1\n"),
        ("a.csv", "Doubling, part 1;\n;what;n\n0;pairs;2\n1;twins;1\n"),
    ],
)
def test_a_row_with_any_columns_becomes_several(tmp_path, read_sources, source, name, content):
    result = read_sources(tmp_path, source("multiples", content, name))
    assert result.pairs == [("1 pairs?", "2"), ("2 pairs?", "4"), ("1 twins?", "2")]


def test_rows_that_it_leaves_out_are_counted_and_stop_nothing(tmp_path, source):
    data = DataSettings.model_validate({"sources": [source("odd", RECORDS)]})
    summary = IngestSummary(data)
    _, kept = summary.read(*catalogue(tmp_path, data.sources))
    assert (kept.problem.answer, summary.total.reasons) == ("0.5", {reasons.LEFT_OUT: 1})
    assert summary.objection() is None


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("odd", r"failed on a.jsonl, line 2: KeyError: 'n' \(mine.py, line 7\).*\{'m': 3\}"),
        ("text", "returned 'Q' for a.jsonl, line 1"),
    ],
)
def test_its_faults_name_the_row(tmp_path, read_sources, source, function, message):
    with pytest.raises(InputError, match=message):
        read_sources(tmp_path, source(function, '{"n": 1}\n{"m": 3}\n', "a.jsonl"))
