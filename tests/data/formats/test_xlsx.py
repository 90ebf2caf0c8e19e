import datetime
import gzip

import pytest

from nightschool.core.errors import InputError
from nightschool.data.formats import reasons

HEADER = ["Question", "Answer"]


def test_a_table_is_found_under_a_title_and_beside_remarks(read, xlsx):
    rows = [["Week 3"], [], [None, *HEADER], [None, "One_x000D_\ntwo", 72.0, "check this"], []]
    result = read("a.xlsx.gz", gzip.compress(xlsx(Sheet=rows)))
    assert result.pairs == [("One\ntwo", "72")]
    assert (result.outcomes[0].file, result.outcomes[0].line) == ("a.xlsx.gz", 4)


def test_an_answer_is_what_was_typed(read, xlsx):
    typed = {
        "007": (7, "000"),
        "25%": (0.25, "0%"),
        "1/3": (1 / 3, "# ?/?"),
        "0.3": 0.1 + 0.2,
        "2.675": (2.675, "0.00"),
        "1200": (1200, '#,##0 "%"'),
        "true": True,
        "NA": "NA",
    }
    content = xlsx(Sheet=[HEADER, *(["Q", cell] for cell in typed.values())])
    assert read("a.xlsx", content).answers == list(typed)


def test_what_excel_spoiled_is_set_aside(read, xlsx):
    date = (datetime.datetime(2024, 3, 4), "d-mmm")
    content = xlsx(Sheet=[HEADER, ["Q", date], ["Q", "#NAME?"], ["Q", "=1+1"], ["Total", 9]])
    assert read("a.xlsx", content).set_aside == [
        (2, reasons.DATE),
        (3, reasons.CELL_ERROR),
        (4, reasons.NO_ANSWER),
        (5, reasons.TOTALS),
    ]
    meant = read("a.xlsx", content, grader="exact")
    assert meant.answers == ["2024-03-04"]
    assert "line 2: the answer is stored as a date" in meant.notes


def test_every_visible_sheet_with_problems_is_read(read, xlsx):
    sheets = {name: [HEADER, [name, 1]] for name in ("Easy", "Old", "Hard")}
    content = xlsx(hidden=["Old"], About=[["Made by Sam"]], **sheets)
    result = read("a.xlsx", content)
    assert [row.file for row in result.outcomes] == ["a.xlsx[Easy]", "a.xlsx[Hard]"]
    assert "sheet About is skipped" in result.notes
    assert "hidden sheet Old is skipped" in result.notes

    assert read("a.xlsx", content, sheet="Old").pairs == [("Old", "1")]
    with pytest.raises(InputError, match=r"no sheet New\. Choose from About, Easy, Old, Hard"):
        read("a.xlsx", content, sheet="New")
    with pytest.raises(InputError, match="no column for the question"):
        read("a.xlsx", content, sheet="About")


def test_sheets_can_be_sources_of_their_own(read_sources, xlsx, tmp_path):
    (tmp_path / "a.xlsx").write_bytes(xlsx(Learn=[HEADER, ["L", 1]], Exam=[HEADER, ["E", 2]]))
    sheets = [{"path": "a.xlsx", "sheet": sheet} for sheet in ("Learn", "Exam")]
    problems = read_sources(tmp_path, ".", *sheets).problems
    assert sorted((p.source, p.question) for p in problems) == [("a-Exam", "E"), ("a-Learn", "L")]
