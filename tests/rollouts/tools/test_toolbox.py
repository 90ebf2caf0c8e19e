import gzip
import json
import re
import socket
from pathlib import Path

import pytest

from nightschool.config.settings import parse_whole
from nightschool.config.tools import ToolSettings
from nightschool.core.errors import InputError
from nightschool.rollouts.tools.calls import Call
from nightschool.rollouts.tools.corpus import PASSAGE_CHARACTERS, read_passages
from nightschool.rollouts.tools.search import NOTHING
from nightschool.rollouts.tools.tool import Tool
from nightschool.rollouts.tools.toolbox import Toolbox
from nightschool.rollouts.tools.transcript import TextTurn, turns_of


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("4837 * 291", "1407567"),
        ("\n  x = 3\n  print(x)\n  x + 1\n", "3\n4"),
        ("print('é')", "é"),
        ("x = 3", "(no output)"),
        ("print(1)\n1 / 0", "1\nZeroDivisionError on line 2: division by zero"),
        ("1 +", "SyntaxError on line 1: invalid syntax"),
        ("input()", "EOFError on line 1: EOF when reading a line"),
        ("while True: pass", "Error: the program took more than 0.5 s"),
    ],
)
def test_python_runs_as_a_notebook_does(code, shown, toolbox, sandbox):
    assert toolbox(python={"seconds": 0.5}).run([Call("python", {"code": code})]) == [shown]


def test_python_reaches_neither_files_nor_the_network(toolbox, sandbox, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        codes = (
            f"open({str(tmp_path / 'mine.py')!r}).read()",
            f"import socket; socket.create_connection({listener.getsockname()!r})",
        )
        read, sent = toolbox(python={}).run([Call("python", {"code": code}) for code in codes])
    assert read.startswith("FileNotFoundError")
    assert re.match(r"\w+Error", sent)


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        (Call("divide", {"a": 3}), "1.5"),
        (Call("divide", {"a": 3, "b": 0}), "ZeroDivisionError: .*zero"),
        (Call("divide", {"a": "three"}), "Error: a: Input should be a valid number.*"),
        (Call("divide", {}), "Error: a: Missing required argument"),
        (Call("divide", None), "Error: the call is not a well-formed JSON object."),
        (Call("rm", {}), "Error: there is no tool rm. Use shout or divide."),
    ],
)
def test_a_fault_goes_back_to_the_model_as_text(call, shown, toolbox):
    assert re.fullmatch(shown, toolbox().run([call])[0])


def test_long_output_loses_its_middle_and_no_character_is_split(toolbox):
    (shown,) = toolbox(output_bytes=20).run([Call("shout", {"words": f"a{'é' * 50}z"})])
    assert shown == "AÉÉÉÉÉ…ÉÉZ"


def test_a_worked_solution_gets_what_its_calls_really_give(toolbox):
    written = 'So <shout>a</shout><tool_result>lie</tool_result> <divide>{"a": 8}</divide> Done.'
    assert turns_of(toolbox().worked(written)) == [
        TextTurn("So <shout>a</shout>", ["A"]),
        TextTurn('<divide>{"a": 8}</divide>', ["4.0"]),
        TextTurn("Done.", []),
    ]


def test_a_worked_solution_may_think_before_each_call(toolbox):
    turns = [
        TextTurn("<think><shout>a</shout></think><shout>b</shout>", ["B"]),
        TextTurn("<think>c</think>D", []),
    ]
    assert turns_of(toolbox().worked("".join(turn.said for turn in turns))) == turns


def test_a_result_that_json_cannot_hold_is_an_error_for_the_model():
    def power(n: int):
        return 9**n

    assert Tool("power", "", power)({"n": 9999}).startswith("Error: the result cannot be written")


@pytest.mark.parametrize(
    ("source", "cure"),
    [
        ("def f(a: str): return a", "needs a docstring"),
        ('def f(a): "Hm."', "with a type"),
        ('def f(*a: str): "Hm."', "ordinary parameter"),
        ('async def f(a: str): "Hm."', "plain function"),
        ('class A: pass\ndef f(a: A): "Hm."', "JSON cannot hold"),
    ],
)
def test_a_function_that_cannot_be_described_is_refused(source, cure, tmp_path):
    (tmp_path / "bad.py").write_text(source)
    with pytest.raises(InputError, match=cure):
        Toolbox.load(tmp_path, ToolSettings(own=["bad.py:f"]))


def test_the_tool_in_the_docs_works(tmp_path):
    page = (Path(__file__).parents[3] / "docs/tools.md").read_text()
    (tmp_path / "tools.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    tools = Toolbox.load(tmp_path, ToolSettings(own=["tools.py:days_between"]))
    worked = tools.worked(
        '<days_between>{"start": "2024-02-01", "end": "2024-03-01"}</days_between>'
    )
    assert turns_of(worked)[0].outputs == ["29"]


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"prompt": {"tools": {}}}, "names no tool"),
        ({"prompt": {"tools": {"python": {}, "own": ["a.py:python"]}}}, "two tools are named"),
        ({"rl": {"economy_reward": 0.1}}, "prompt.tools offers none"),
    ],
)
def test_settings_that_make_no_sense_are_refused(values, reason):
    with pytest.raises(InputError, match=reason):
        parse_whole(values, "params.yaml")


def test_search_ranks_passages_from_text_and_from_tables(toolbox, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    (corpus / "a.md").write_bytes(
        "# Oslo\r\nA cold city.\r\n\r\nIts fjord is long.".encode("utf-16")
    )
    (corpus / "b.csv").write_text("Title;Text\nLima;A dry city, a big city.\n")
    (corpus / "c.jsonl.gz").write_bytes(gzip.compress(json.dumps({"text": "東京は首都"}).encode()))
    (corpus / "logo.png").write_bytes(b"\x89PNG")
    tools = toolbox(search={"corpus": "corpus", "results": 2})
    queries = ("CITY", "oslo fjord", "首都", "Paris", "?")
    assert tools.run([Call("search", {"query": query}) for query in queries]) == [
        "Lima: A dry city, a big city.\n\nOslo: A cold city.",
        "Oslo: Its fjord is long.\n\nOslo: A cold city.",
        "東京は首都",
        NOTHING,
        NOTHING,
    ]


def test_a_long_paragraph_is_split_at_sentences_and_loses_nothing(tmp_path):
    text = " ".join(f"This is sentence {n}." for n in range(200))
    (tmp_path / "long.txt").write_text(text)
    passages = read_passages(tmp_path, "long.txt")
    assert " ".join(passages) == text
    assert all(len(each) <= PASSAGE_CHARACTERS and each.endswith(".") for each in passages)


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("other.txt", "x", "nothing to search at corpus"),
        ("corpus/a.txt", " \n", "holds no text"),
        ("corpus/a.csv", "a,b\n1,2", "a.csv has no `text` column"),
        ("corpus/a.jsonl", '{"body": "x"}', "line 1, has no `text` column"),
        ("corpus/a.jsonl", '{"text": "x"}\n{"text": ', "line 2, cannot be searched"),
    ],
)
def test_a_bad_corpus_is_refused(name, content, error, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=error):
        read_passages(tmp_path, "corpus")
