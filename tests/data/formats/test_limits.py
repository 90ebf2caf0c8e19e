import gzip
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightschool.core.errors import InputError
from nightschool.data.formats import reasons

SHORT = {"row_characters": 100}
GOOD = '{"question": "Q", "answer": 1}'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f"question,answer\n{'x' * 999},1\nQ,1\n"),
        ("a.csv", f"question,answer\n\ufeffQ,{'1' * 999}\nQ,1\n"),
        ("a.jsonl", f"\n{GOOD.replace('Q', 'x' * 999)}\n{GOOD}"),
        ("a.json", f"[\n{GOOD.replace('Q', 'x' * 100)},\n{GOOD}]"),
    ],
    ids=range(4),
)
def test_a_long_row_is_set_aside_and_the_next_is_read(read, name, content):
    result = read(name, content, limits=SHORT)
    assert result.set_aside == [(2, reasons.TOO_LONG)]
    assert (result.outcomes[1].line, result.pairs) == (3, [("Q", "1")])


def test_the_row_limit_holds_in_a_workbook(read, xlsx):
    content = xlsx(Sheet=[["question", "answer"], ["x" * 101, 1]])
    assert read("a.xlsx", content, limits=SHORT).set_aside == [(2, reasons.TOO_LONG)]


def test_a_json_value_is_not_followed_beyond_the_limit(read):
    with pytest.raises(InputError, match=r"line 2, starts a value of more than 100 characters"):
        read("a.json", f"[\n{GOOD.replace('Q', 'x' * 999)}]", limits=SHORT)


def nested(levels):
    return f'{{"question": "Q", "answer": 1, "x": {"[" * (levels - 1)}{"]" * (levels - 1)}}}'


def test_nesting_is_limited(read):
    braces = json.dumps({"question": "{" * 99, "answer": 1})
    result = read("a.jsonl", "\n".join([nested(32), braces, nested(33), nested(100_000)]))
    assert result.set_aside == [(3, reasons.TOO_DEEP), (4, reasons.TOO_DEEP)]
    with pytest.raises(InputError, match="nested more than 32 levels"):
        read("a.json", f"[{nested(100_000)}]")


def test_a_file_that_unpacks_out_of_all_proportion_is_refused(read):
    blank = b"\n" * 20_000_000
    with zipfile.ZipFile(workbook := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", blank)
    for name, content in (("a.jsonl.gz", gzip.compress(blank)), ("a.xlsx", workbook.getvalue())):
        with pytest.raises(InputError, match=r"250 times its size.*data\.limits\.packing_ratio"):
            read(name, content)


def test_the_unpacked_size_is_limited(read):
    table = pa.table({"question": ["x" * 1000] * 2000, "answer": [1] * 2000})
    pq.write_table(table, file := io.BytesIO())
    for name, content in (("a.gz", gzip.compress(bytes(2**20))), ("a.parquet", file.getvalue())):
        with pytest.raises(InputError, match="unpacks to more than 1 MB"):
            read(name, content, limits={"unpacked_megabytes": 1})


def test_a_quote_left_open_on_every_line_is_refused(read):
    with pytest.raises(InputError, match="unclosed quote, as do many lines"):
        read("a.csv", "question,answer\n" + 'a","b\n' * 5000)
