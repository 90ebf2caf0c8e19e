import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from nightschool.core.errors import InputError
from nightschool.core.hashing import file_hash
from nightschool.grading.extract.code_blocks import fenced
from nightschool.grading.graders import Graders
from nightschool.rollouts.rejection_sampling import worked_solutions
from nightschool.types.problem import Problem

graders = Graders(Path())

OSLO = "SELECT name FROM customers WHERE city = 'Oslo'"
NAMES = "SELECT name FROM customers"
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {}) "


@pytest.fixture
def problem(shop):
    def problem(reference, **settings):
        extra = {"database": str(shop), "hash": file_hash(shop), "queries": settings}
        return Problem("Who?", reference, grader="sql", extra=extra)

    return problem


def block(query):
    return fenced(query, "sql")


@pytest.mark.parametrize(
    ("reference", "query"),
    [
        (OSLO, "select c.name as who from customers c where id <> 2 order by id desc; -- Done."),
        (f"SELECT * FROM ({NAMES} ORDER BY id)", f"{NAMES} ORDER BY id DESC"),
        (
            "SELECT 'ORDER BY', rank() OVER (ORDER BY id) FROM orders",
            "SELECT 'ORDER BY', 5 - id FROM orders",
        ),
        ("SELECT sum(total) FROM orders WHERE customer = 1", "SELECT 0.3"),
        ("SELECT total FROM orders WHERE id > 2", "VALUES (NULL), (5)"),
        ("SELECT id FROM customers", "SELECT value FROM json_each('[1, 2, 3]')"),
        ("SELECT id FROM customers", COUNTING.format(3) + "SELECT i FROM n"),
    ],
)
def test_the_same_rows_are_right(problem, reference, query):
    assert graders.grade(problem(reference), block(query)).reason == "gives the reference's rows"


@pytest.mark.parametrize(
    ("reference", "query", "reason"),
    [
        (f"{NAMES} ORDER BY id DESC", NAMES, "a different order"),
        (f"{OSLO} UNION {NAMES} ORDER BY 1 DESC; -- All.", NAMES, "a different order"),
        (
            "SELECT city FROM customers",
            "SELECT DISTINCT city FROM customers",
            "2 rows in place of 3",
        ),
        ("SELECT city FROM customers", "VALUES ('Oslo'), ('Rome'), ('Rome')", "different rows"),
        (NAMES, "SELECT name, id FROM customers", "different rows"),
        ("SELECT 1", "SELECT '1'", "different rows"),
        ("SELECT 9007199254740993", "SELECT 9007199254740992", "different rows"),
        (NAMES, f"{NAMES}; {NAMES}", "one statement at a time"),
        (NAMES, "-- Nothing.", "there is no query"),
        (NAMES, "SELECT '\0\ud800'", "surrogates not allowed"),
        pytest.param(NAMES, f"SELECT {'(' * 2000}1{')' * 2000}", "", id="deep"),
    ],
)
def test_other_rows_are_wrong(problem, reference, query, reason):
    verdict = graders.grade(problem(reference), block(query))
    assert (verdict.correct, verdict.failed) == (False, False)
    assert reason in verdict.reason


@pytest.mark.parametrize(
    ("query", "runs", "tables", "columns"),
    [
        ("SELECT name AS n FROM Customers WHERE CITY = 'Rome' ORDER BY n", 1, 1, 1),
        ("WITH c AS (SELECT name FROM customers) SELECT * FROM c", 1, 1, 1 / 2),
        ("SELECT name, city FROM customers, orders", 1, 1 / 2, 1),
        ("SELECT nom FROM customers WHERE city = 'Oslo'", 0, 1, 1 / 3),
        ("SELECT count(name) FROM customers WHERE city = 'Oslo'", 1, 1, 1),
        ("SELECT count(*) FROM customers", 1, 1, 0),
        ("SELECT name, city FROM customers WHERE (", 0, 0, 0),
    ],
)
def test_a_wrong_query_earns_part_of_the_score(problem, query, runs, tables, columns):
    assert graders.grade(problem(OSLO), block(query)).score == pytest.approx(
        (runs + tables + columns) / 10
    )
    assert graders.grade(problem(OSLO, partial=0), block(query)).score == 0


@pytest.mark.parametrize(
    "query",
    [
        f"{OSLO} LIMIT 0",
        f"{OSLO} LIMIT 2 - 2",
        f"{OSLO} LIMIT 1 OFFSET 1000",
        f"{OSLO} AND 0",
        f"{OSLO} AND 1 = 0",
        f"{OSLO} AND name <> name",
        f"{OSLO} GROUP BY name HAVING NULL",
        f"{OSLO} EXCEPT {OSLO}",
        f"{OSLO} AND 0 UNION SELECT 'nobody'",
        "SELECT count(name), max(city) FROM customers WHERE 0",
        "SELECT count(*) FROM (SELECT name, city FROM main.customers LIMIT 0)",
        f"SELECT ({OSLO} LIMIT 0)",
        f"SELECT 1 WHERE 1 OR EXISTS ({OSLO})",
        f"WITH unused AS ({OSLO}) SELECT 1",
        "SELECT 1",
        "SELECT 'name', 'city' AS customers",
        "SELECT name FROM sqlite_master",
        "SELECT * FROM orders",
    ],
)
def test_a_query_that_takes_nothing_from_the_references_tables_earns_nothing(problem, query):
    verdict = graders.grade(problem(OSLO), block(query))
    assert (verdict.score, verdict.failed) == (0, False)
    assert "row" in verdict.reason


def test_views_are_emptied_too_and_virtual_tables_do_no_harm(problem, shop):
    with closing(sqlite3.connect(shop)) as connection:
        connection.executescript(
            "CREATE VIEW a_view AS SELECT name FROM customers;"
            "CREATE VIRTUAL TABLE notes USING fts5(name); INSERT INTO notes VALUES ('Ada');"
        )
    names, counted = problem("SELECT name FROM a_view"), "SELECT count(name) FROM a_view"
    assert graders.grade(names, block(counted)).score == pytest.approx(0.3)
    assert graders.grade(names, block(f"{counted} WHERE 0")).score == 0


def test_a_right_query_is_right_even_if_empty_tables_give_the_same(problem):
    nobody = "SELECT count(*) FROM customers WHERE city = 'Bern'"
    assert graders.grade(problem(nobody), block(nobody)).correct


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM customers",
        "WITH c AS (SELECT 1) UPDATE customers SET name = 'X' RETURNING name",
        "UPDATE sqlite_master SET sql = ''",
        "DROP TABLE orders",
        "CREATE TEMP TABLE customers (name)",
        "ATTACH '{folder}/new.sqlite' AS other",
        "VACUUM INTO '{folder}/new.sqlite'",
        "PRAGMA query_only = OFF",
        "SELECT * FROM pragma_database_list",
        "SELECT LOAD_EXTENSION('{folder}/absent')",
    ],
)
def test_nothing_but_reading_gets_through(problem, shop, statement):
    before = shop.read_bytes()
    verdict = graders.grade(problem(NAMES), block(statement.format(folder=shop.parent)))
    assert verdict.reason.startswith(("it does more than read", "table sqlite_"))
    assert (list(shop.parent.iterdir()), shop.read_bytes()) == ([shop], before)
    assert verdict.score == 0


def test_a_query_that_passes_a_limit_is_wrong_and_such_a_reference_is_a_failure(problem):
    limits = {"seconds": 0.3, "megabytes": 16}
    slow = COUNTING.format(50_000_000) + "SELECT count(*) FROM n"
    # One step of SQLite's, which its own progress handler could not interrupt.
    stuck = "SELECT ltrim(printf('%.*c', 60000, 'a'), printf('%.*c', 60000, 'b') || 'a')"
    large = "SELECT length(randomblob(100000000))"
    for query, limit in (slow, "0.3 s"), (stuck, "0.3 s"), (large, "16 MB"):
        verdict = graders.grade(problem(NAMES, **limits), block(query))
        assert (verdict.score, verdict.failed) == (0, False)
        assert limit in verdict.reason
    assert graders.grade(problem(NAMES, **limits), block(NAMES)).correct
    assert graders.grade(problem(slow, **limits), block(NAMES)).failed


@pytest.mark.parametrize(
    "response",
    [
        f"We select those with a city. The query is {OSLO}.",
        f"Try `{NAMES}`, or rather:\n{OSLO.replace('SELECT', 'select')};\nThat is all.",
        f"\\boxed{{{OSLO}}}",
        f"WITH c AS ({OSLO})\nSELECT * FROM c\n\nIt lists them.",
    ],
)
def test_lenient_grading_finds_a_query_without_a_block(problem, response):
    assert graders.grade(problem(OSLO), response).extracted is None
    assert graders.grade(problem(OSLO), response, lenient=True).correct


def test_a_reference_must_run_and_give_rows(problem):
    assert graders.reference_fault(problem(OSLO)) is None
    assert "no such table" in graders.reference_fault(problem("SELECT * FROM clients"))
    assert "no rows" in graders.reference_fault(problem(f"{NAMES} WHERE id > 9"))


def test_the_queries_of_an_unlabelled_problem_are_compared_by_their_rows(problem):
    verdict = graders.grade(problem(""), block(OSLO))
    assert (verdict.score, verdict.failed, verdict.extracted) == (0, False, OSLO)
    assert graders.same_answer(problem(OSLO), f"{NAMES} WHERE id <> 2")
    assert not graders.same_answer(problem(OSLO), NAMES)
    assert not graders.same_answer(problem("SELECT a"), "SELECT b")


def test_a_worked_solution_ends_in_a_query(problem):
    def taught(solution):
        (trace,) = worked_solutions([replace(problem(OSLO), solution=solution)], graders).values()
        return trace and trace.response

    assert taught("Filter by city.") == f"Filter by city.\n\n{block(OSLO)}"
    assert taught(OSLO) == taught(block(OSLO)) == block(OSLO)
    assert taught(block(NAMES)) is None


def test_a_database_that_changed_or_went_stops_the_grading(problem, shop):
    read_earlier = problem(OSLO)
    with closing(sqlite3.connect(shop)) as connection:
        connection.executescript("CREATE TABLE more (id); PRAGMA journal_mode = WAL")
        with pytest.raises(InputError, match="has changed"):
            graders.grade(read_earlier, block(OSLO))
        connection.executescript("DELETE FROM customers")
        with pytest.raises(InputError, match="-wal file"):
            graders.grade(problem(OSLO), block(OSLO))
    shop.unlink()
    with pytest.raises(InputError, match="does not exist"):
        graders.grade(read_earlier, block(OSLO))
