"""Whatever a file holds: no traceback, no hang, and no row lost."""

import csv
import gzip
import io
import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightschool.core.errors import InputError
from nightschool.data.formats import names
from nightschool.data.tables import PROBLEMS, problem_row

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

NAMES = ("a.jsonl", "a.json", "a.csv", "a.tsv", "a.parquet", "a.xlsx")
AWKWARD = "ab 1,;|\t\n\"'\\{}[]:é€\u2028\U0001f600"
questions = st.text(AWKWARD, max_size=20).map(lambda text: f"Q{text}?")
pairs = st.lists(st.tuples(questions, st.from_regex(r"[0-9]{1,4}([/-][0-9])?|NA", fullmatch=True)))

WORDS = ("role", "content", "user", "assistant", "text", "label", "A", "B", "1", "3,5", "[[1]]")
words = st.sampled_from((*WORDS, "", "\ud800", "####", "\\boxed{", "}", "<<1=1>>"))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.lists(words).map("".join),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
OTHER_COLUMNS = (*names.CHAT[:1], *names.CHOICES, "solution", "tags", "body", "reward_model")
any_rows = st.fixed_dictionaries(
    {"question": st.just("Q") | values, "answer": values},
    optional=dict.fromkeys(OTHER_COLUMNS, values),
)


@pytest.fixture(scope="session")
def saved(xlsx):
    def saved(name, pairs):
        header = ("question", "answer")
        rows = [dict(zip(header, pair, strict=True)) for pair in pairs]
        if name == "a.xlsx":
            return xlsx(Sheet=[header, *map(list, pairs)])
        if name == "a.parquet":
            schema = pa.schema([(column, pa.string()) for column in header])
            pq.write_table(pa.Table.from_pylist(rows, schema), file := io.BytesIO())
            return file.getvalue()
        if name == "a.json":
            return json.dumps(rows, indent=1, ensure_ascii=False).encode()
        if name == "a.jsonl":
            return "\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode()
        dialect = csv.excel if name == "a.csv" else csv.excel_tab
        csv.writer(text := io.StringIO(), dialect).writerows([header, *pairs])
        return text.getvalue().encode()

    return saved


def assert_storable(result):
    pa.Table.from_pylist([problem_row(problem) for problem in result.problems], PROBLEMS)
    assert all(problem.question and problem.answer for problem in result.problems)
    (result.notes + "".join(map(str, result.outcomes))).encode()


@pytest.mark.parametrize("name", NAMES)
@settings(seeded, max_examples=25)
@given(pairs=pairs, packed=st.booleans())
def test_what_is_saved_is_read_back(read, saved, name, pairs, packed):
    content = saved(name, pairs)
    assert read(name, gzip.compress(content) if packed else content).pairs == pairs


@pytest.mark.parametrize("name", NAMES)
@seeded
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3))))
def test_a_damaged_file_is_read_or_refused(read, saved, name, edits):
    content = bytearray(saved(name, [('Zoë, "two"\nlines', "1"), ("Q", "2"), ("R", "3")]))
    for place, removed, added in edits:
        start = int(place * len(content))
        content[start : start + removed] = added
    with suppress(InputError):
        assert_storable(read(name, bytes(content)))


@pytest.mark.parametrize("grader", ["math", "choice"])
@seeded
@given(rows=st.lists(any_rows | values, max_size=5))
def test_each_json_row_is_kept_or_set_aside(read, grader, rows):
    rows = [{"question": "Q", "answer": "A"}, *rows]
    result = read("a.jsonl", "\n".join(map(json.dumps, rows)), grader=grader)
    assert [row.line for row in result.outcomes] == list(range(1, len(rows) + 1))
    assert read("a.json", json.dumps(rows), grader=grader).problems == result.problems
    assert_storable(result)


@seeded
@given(lines=st.lists(st.text('ab,; "', max_size=8), max_size=8))
def test_no_line_of_a_table_is_lost(read, lines):
    marked = [f"{line}<{number}>,1" for number, line in enumerate(lines)]
    result = read("a.csv", "\n".join(["question,answer", *marked]))
    starts = [row.line for row in result.outcomes]
    assert starts == sorted(set(starts))
    # A line starts a row, or else it lies in a quoted cell of the row before.
    for line in set(range(2, len(lines) + 2)) - set(starts):
        assert '"' in lines[max(start for start in starts if start < line) - 2]
