"""Tables of several row groups must read and validate as one group does."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightschool.config.expectations import Expectation
from nightschool.data.tables import TRACES, stream_rows, write_rows
from nightschool.data.validation.great_expectations import examine
from nightschool.data.validation.row_groups import examine_file
from nightschool.data.validation.validate import BUILT_IN

ROWS = [
    {
        "id": str(n % 19),
        "question": f"{n}? " * 150,
        "answer": "1",
        "response": {3: None, 11: " ", 16: " " * 300 + "So."}.get(n, "So. " * 20 * n),
        "origin": "teacher" if n % 2 else "solution",
        "messages": None,
    }
    for n in range(20)
]


@pytest.fixture
def in_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("nightschool.data.tables.ROW_GROUP_CHARACTERS", 9000)
    write_rows(tmp_path / "t.parquet", iter(ROWS), TRACES)
    assert pq.read_metadata(tmp_path / "t.parquet").num_row_groups == 3
    return tmp_path / "t.parquet"


def test_rows_come_back_from_several_groups(in_groups):
    assert list(stream_rows(in_groups)) == ROWS


@pytest.mark.parametrize("rows", [[], ROWS])
def test_a_small_table_has_the_bytes_of_one_written_whole(rows, tmp_path):
    write_rows(tmp_path / "streamed", iter(rows), TRACES)
    pq.write_table(pa.Table.from_pylist(rows, TRACES), tmp_path / "whole")
    assert (tmp_path / "streamed").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_failure_leaves_no_shorter_table(tmp_path):
    with pytest.raises(IndexError):
        write_rows(tmp_path / "t", (ROWS[n] for n in range(21)), TRACES)
    assert not (tmp_path / "t").exists()


def test_expectations_find_in_row_groups_what_they_find_in_the_whole(in_groups):
    def rule(name, column="response", **kwargs):
        return Expectation(type=f"expect_column_{name}", kwargs={"column": column, **kwargs})

    teachers = {"type": "comparison", "column": {"name": "origin"}, "operator": "=="}
    rules = [
        *BUILT_IN["traces"],
        # 12 of the 19 responses are this short, most of them in the first group.
        *(rule("value_lengths_to_be_between", max_value=800, mostly=m) for m in (0.6, 0.64)),
        *(rule("values_to_not_be_null", mostly=m) for m in (0.95, 0.951)),
        rule("values_to_be_null", mostly=0.05),
        rule("values_to_match_regex", "messages", regex="x"),
        rule(
            "values_to_match_regex", regex="So", row_condition=teachers | {"parameter": "teacher"}
        ),
        rule("values_to_match_regex", "nothing", regex="x"),
        rule("values_to_be_unique"),
        Expectation(type="expect_table_row_count_to_equal", kwargs={"value": 20}),
    ]
    whole = examine(pq.read_table(in_groups), rules)
    assert examine_file(in_groups, rules) == whole
    assert [each.passed for each in whole[-10:-6]] == [True, False, True, False]
