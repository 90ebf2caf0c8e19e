"""`init --from`, on real files and with the real reader."""

import csv
import json
import socket
import sqlite3
from contextlib import closing
from itertools import combinations, cycle, islice, product

import pytest

from nightschool.config.editing import edited
from nightschool.config.settings import read_settings
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.read import Kept
from nightschool.data.ingest.summary import IngestSummary
from nightschool.data.sources.catalogue import catalogue
from nightschool.flows.checks.traces import check_traces
from nightschool.flows.commands.init import init

COLOURS = ["red", "green", "blue", "grey", "pink", "brown"]
THINGS = [f"{colour} {thing}" for colour, thing in product(COLOURS, ["hat", "cup", "van", "pen"])]


def rows_of(make):
    return [make(number, thing) for number, thing in enumerate(THINGS)]


def chat(*turns, **columns):
    roles = cycle(["user", "assistant"])
    return {"messages": [{"role": next(roles), "content": turn} for turn in turns], **columns}


def colour(thing):
    return thing.split()[0]


def pair(number):
    return list(next(islice(cycle(combinations(COLOURS, 2)), number, None)))


LABELS = rows_of(lambda n, t: {"text": f"I lost my {t}.", "label": colour(t)})
QUERIES = rows_of(
    lambda n, t: {"question": f"How many {t}s?", "query": f"SELECT n FROM t WHERE name = '{t}'"}
)
PROSE = "It is a fine one, and most people who own a {} would tell you so."


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


@pytest.fixture(autouse=True)
def alone(tmp_path, monkeypatch):
    """In an empty folder, with no network."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("init used the network"))


@pytest.fixture
def made(tmp_path):
    """Makes a workspace, and gives its settings and problems once `doctor`'s data check passes."""

    def made(data, *given):
        workspace = Workspace(tmp_path / "new")
        init(workspace.root, data=data, given=list(given))
        settings = read_settings(workspace.params)
        summary = IngestSummary(settings.data)
        origins = catalogue(workspace.root, settings.data.sources)
        rows = [row for origin in origins for row in summary.read(origin)]
        problems = [row.problem for row in rows if isinstance(row, Kept)]
        assert summary.objection() is None
        check_traces(workspace, settings, problems)
        return settings, problems

    return made


@pytest.fixture
def refused(tmp_path):
    def refused(data, *given):
        before = set(tmp_path.rglob("*"))
        with pytest.raises(InputError) as error:
            init(tmp_path / "new", data=data, given=list(given))
        assert set(tmp_path.rglob("*")) == before
        return str(error.value)

    return refused


KINDS = {
    "labels": ("label", "plain", lambda n, t: LABELS[n]),
    "numbered classes": ("label", "plain", lambda n, t: {"question": t, "answer": n % 2}),
    "labels in chats": ("label", "plain", lambda n, t: chat(t, colour(t))),
    "sums with few answers": (
        "math",
        "boxed",
        lambda n, t: {"question": f"{n} mod 2?", "answer": n % 2},
    ),
    "worked sums": (
        "math",
        "boxed",
        lambda n, t: chat(f"{n} + 1?", f"Add one. \\boxed{{{n + 1}}}"),
    ),
    "options": (
        "choice",
        "plain",
        lambda n, t: {"question": t, "choices": COLOURS, "answer": colour(t)},
    ),
    "sets": ("set", "plain", lambda n, t: {"text": t, "labels": pair(n)}),
    "sets as text": ("set", "plain", lambda n, t: {"question": t, "answer": ", ".join(pair(n))}),
    "other spellings": ("exact", "plain", lambda n, t: {"question": t, "answer": [t, f"a {t}"]}),
    "objects": ("json", "plain", lambda n, t: {"input": t, "output": {"colour": colour(t)}}),
    "objects in chats": ("json", "plain", lambda n, t: chat(t, json.dumps({"thing": t}))),
    "names": ("exact", "plain", lambda n, t: {"question": f"Item {n}?", "answer": t}),
    "reasoned names": (
        *("exact", "boxed"),
        lambda n, t: {"question": f"Item {n}?", "answer": t, "explanation": PROSE.format(t)},
    ),
    "programs": (
        *("code", "boxed"),
        lambda n, t: {
            "prompt": f"Write f for {n}.",
            "code": f"f = lambda: {n}",
            "tests": f"assert f() == {n}",
        },
    ),
    "instructions": ("none", "boxed", lambda n, t: {"instruction": t, "output": PROSE.format(t)}),
    "short turns": ("none", "boxed", lambda n, t: chat("Hello", "Hi!", t, f"Nice {t}!")),
    "spans": (
        *("exact", "plain"),
        lambda n, t: {"question": f"Item {n}?", "answers": {"text": [t], "answer_start": [n]}},
    ),
    "stances": (
        *("label", "plain"),
        lambda n, t: {"text": t, "target": colour(t), "stance": ["for", "against"][n % 2]},
    ),
    "chats with a prompt and a category": (
        *("none", "boxed"),
        lambda n, t: chat(t, PROSE.format(t), prompt=t, category=["Chat", "Open QA"][n % 2]),
    ),
    "chats with a category": (
        *("none", "boxed"),
        lambda n, t: chat(t, PROSE.format(t), category=["Chat", "Open QA"][n % 2]),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_grader_and_the_form_suit_the_rows(kind, made, tmp_path):
    grader, form, make = KINDS[kind]
    settings, problems = made(write(tmp_path / "rows.jsonl", rows_of(make)))
    assert {problem.grader for problem in problems} == {grader}
    assert (settings.prompt.answer, len(problems)) == (form, len(THINGS))
    assert settings.synthesize.enabled == (kind == "sums with few answers")


def test_a_category_beside_replies_is_the_label_if_it_is_named(made, tmp_path):
    file = write(tmp_path / "rows.jsonl", rows_of(KINDS["chats with a category"][2]))
    settings, problems = made(file, "columns.answer=category")
    assert (problems[0].grader, problems[0].solution) == ("label", None)
    assert settings.prompt.answer == "plain"


def test_a_folders_files_take_the_roles_in_their_names(made, tmp_path, capsys):
    write(tmp_path / "set/train/part-0.jsonl", LABELS[0::3])
    write(tmp_path / "set/train/part-1.jsonl", LABELS[1::3])
    write(tmp_path / "set/intents_test.csv", LABELS[2::3])
    write(tmp_path / "set/categories.json", COLOURS)
    settings, problems = made(tmp_path / "set")
    assert [(source.path, source.role) for source in settings.data.sources] == [
        ("data/raw/problems", "split"),
        ("data/raw/intents_test.csv", "test"),
    ]
    assert (settings.curate.splits.test, len(problems)) == (0, len(LABELS))
    assert "Left out, since no split is in their names: categories.json" in capsys.readouterr().err


def test_queries_are_trained_on_and_their_database_is_copied(made, refused, tmp_path):
    file = write(tmp_path / "set/questions.jsonl", QUERIES)
    assert "--with sql.database=PATH" in refused(file)
    with closing(sqlite3.connect(tmp_path / "set/shop.sqlite")) as database:
        database.execute("CREATE TABLE t (name, n)")
    settings, problems = made(file)
    assert settings.data.sources[0].sql.database == "data/shop.sqlite"
    assert not settings.synthesize.enabled
    assert problems[0].solution == QUERIES[0]["query"]


def test_the_users_names_stay_text(made, tmp_path, capsys):
    asked, answer = "a: [b] # {c}", "\x1b[31m${x}\u2028seed: 1"
    rows = [{asked: row["text"], answer: f"\x1b[2J{row['label']} #"} for row in LABELS]
    file = write(tmp_path / "- [a]* #: '${b}'\x1b[0m\né.jsonl", rows)
    given = [f"columns.question={json.dumps(asked)}", f"columns.answer={json.dumps(answer)}"]
    settings, problems = made(file, *given)
    [source] = settings.data.sources
    assert (source.path, source.columns.question) == (f"data/raw/{file.name}", asked)
    assert (source.columns.answer, settings.seed, len(problems)) == (answer, 0, len(rows))
    assert "\x1b" not in capsys.readouterr().err
    assert "seed: 2" in edited(tmp_path / "new/params.yaml", ["seed=2"])


def test_a_transform_is_used_and_copied(made, tmp_path):
    (tmp_path / "shape.py").write_text("def row(r): return {'text': r['a'][0], 'label': r['a'][1]}")
    file = write(tmp_path / "rows.jsonl", [{"a": list(row.values())} for row in LABELS])
    settings, problems = made(file, "transform=shape.py:row")
    assert (settings.data.sources[0].grader, problems[0].answer) == ("label", "red")


@pytest.mark.parametrize(
    ("make", "cause", "cure"),
    [
        (
            lambda n, t: {"text": t, "hue": colour(t)},
            "Its columns are text, hue",
            "columns.answer=hue",
        ),
        (lambda n, t: {"en": t, "answer": t.upper()}, "columns.question", "columns.question={en}?"),
        (lambda n, t: {"question": t, "answer": f"{n},5"}, "decimal", "decimal=comma"),
        (lambda n, t: {"question": t, "answer": "AB"[n % 2]}, "grader=NAME", "grader=label"),
        (
            lambda n, t: {"prompt": t, "completion": PROSE.format(t), "label": n % 3 > 0},
            "both replies and labels",
            "grader=none",
        ),
        (
            lambda n, t: {"instruction": "Which colour?", "item": t, "label": colour(t)},
            "recur with different answers",
            "columns.question={instruction} {item}",
        ),
        (
            lambda n, t: {"question": t, "answer": t * bool(n % 4)},
            "max_set_aside",
            "data.max_set_aside=0.3",
        ),
    ],
)
def test_what_cannot_be_told_is_refused_with_a_cure_that_works(
    make, cause, cure, made, refused, tmp_path
):
    file = write(tmp_path / "rows.csv", rows_of(make))
    assert cause in refused(file)
    assert made(file, cure)[1]


@pytest.mark.parametrize(
    ("make", "given", "message"),
    [
        (lambda n, t: {"text": t}, [], "teacher: {model: NAME}"),
        (lambda n, t: chat(t), [], "teacher: {model: NAME}"),
        (lambda n, t: {"text": t, "label": -1}, [], "Every answer in rows.jsonl is -1"),
        (lambda n, t: {"prompt": t, "reward_model": {"ground_truth": {"n": n}}}, [], "of your own"),
        (lambda n, t: LABELS[n], ["gradr=set"], "Did you mean grader?"),
        (lambda n, t: LABELS[n], ["teacher.model=a/b"], "cannot set teacher"),
        (lambda n, t: LABELS[n], ["grader=judge"], "judge"),
        (lambda n, t: LABELS[n], ["grader=mine.py:grade"], "mine.py"),
    ],
)
def test_a_refusal_writes_nothing(make, given, message, refused, tmp_path):
    assert message in refused(write(tmp_path / "rows.jsonl", rows_of(make)), *given)


def test_data_that_is_missing_or_empty_is_refused(refused, tmp_path):
    assert "does not exist" in refused(tmp_path / "none.csv")
    assert "has no rows" in refused(write(tmp_path / "empty.jsonl", []))


def test_nothing_is_replaced(refused, tmp_path):
    mine = write(tmp_path / "new/data/raw/rows.csv", LABELS[:3]).read_bytes()
    assert "already there" in refused(write(tmp_path / "rows.csv", LABELS))
    assert (tmp_path / "new/data/raw/rows.csv").read_bytes() == mine


def test_a_file_too_small_to_divide_gets_a_warning(made, tmp_path, capsys):
    made(write(tmp_path / "rows.csv", rows_of(KINDS["names"][2])[:2]))
    assert "too few problems (2)" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "grader"),
    [("banking77", "label"), ("math500", "math"), ("svamp", "math"), ("humaneval", "code")],
)
def test_published_data_gets_its_grader(name, grader, made, datasets_folder):
    assert made(datasets_folder / name)[0].data.sources[0].grader == grader


@pytest.mark.slow
def test_the_command_makes_a_workspace_that_runs(empty, tiny):
    rows = [{"text": f"{hue} {n}", "label": hue} for hue, n in product(COLOURS, range(30))]
    file = write(empty.root / "my [rows] ${x}: #1.csv", rows)
    assert "Grader: label" in empty("nightschool", "init", "--from", file.name).stderr
    empty.set(f"model.name={tiny.location}")
    empty("nightschool", "doctor")
    assert "synthesize" in empty.run("synthesize")["ran"]
