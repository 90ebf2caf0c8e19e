"""Posing a row for the code grader: its tests, and the names that those tests need."""

import ast
import builtins
import re
from collections.abc import Iterator
from contextlib import suppress

from nightschool.config.graders import CodeSettings, Sandbox
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_prose, cell_structure, cell_text, plain
from nightschool.data.formats.columns import key
from nightschool.data.formats.rows import BadRow
from nightschool.data.ingest.by_grader import Posed
from nightschool.data.ingest.conversation import Conversation, worked_reply
from nightschool.data.ingest.record import Record
from nightschool.grading.code.syntax import parse_python
from nightschool.grading.code.test_cases import PYTHON, cases_in, written_tests
from nightschool.grading.extract.code_blocks import fenced, last_block

_INTRODUCES = r"(?:[`'\"]|\b(?:function|method|class|named|called|def|write|define|implement) )"


def pose_program(settings: CodeSettings, record: Record, said: Conversation) -> Posed:
    question, solution = said.question, _solution(record, said)
    starter = record.read("starter_code", cell_text)
    entry_point = record.read("entry_point", cell_text)
    tests = record.read("answer", lambda cell: _tests(cell, starter))
    if not cases_in(tests):
        setup = map(cell_prose, record.cells(record.layout.test_setup))
        tests = "\n".join([*filter(None, setup), tests])
    if entry_point and _awaits_call(tests):
        tests = f"{tests}\n\ncheck({entry_point})"

    extra: dict[str, object] = {"sandbox": settings.model_dump(include=set(Sandbox.model_fields))}
    if _is_stub(question):
        if solution.startswith((" ", "\t")):
            solution = f"{question}\n{solution}"
        extra["stub"], question = question, fenced(question, "python")
    elif starter and starter not in question:
        question += f"\n\nStart from this code:\n{fenced(starter, 'python')}"
    elif unnamed := [*_unnamed("\n".join(m.content for m in said.history) + question, tests)]:
        record.note("the question does not name what its tests call, so that is added to it")
        shown = "\n".join(dict.fromkeys(_signature(each, solution) for each in unnamed))
        question += f"\n\nThe tests call:\n{fenced(shown, 'python')}"
    solution = solution.strip()
    if not last_block(solution, PYTHON) and _statements(solution):
        solution = fenced(solution, "python")
    return Posed(question, tests, solution, extra).between("", settings.instruction)


def _solution(record: Record, said: Conversation) -> str:
    """The solution with its first line's indent, since it may be only the body of a function."""
    cell = record.cell("solution")
    if key(str(record.layout.solution)) == "solutions":
        listed = cell_structure(cell)
        return cell_prose(listed[:1]) if isinstance(listed, list) else said.reply
    indent = cell.removesuffix(cell.lstrip()).rpartition("\n")[2] if isinstance(cell, str) else ""
    return indent + worked_reply(record, said)


def _tests(cell: object, starter: str) -> str:
    tests = cell_text(cell) if isinstance(cell, str | bytes) else cell
    if not tests:
        raise BadRow(reasons.NO_TESTS)
    match plain(cell_structure(tests)):
        case {"fn_name": str(name), "inputs": list(inputs), "outputs": list(outputs)}:
            callee = f"Solution().{name}" if "class Solution" in starter else name
            tests = _assertions(callee, inputs, outputs) if name.isidentifier() else None
    try:
        return cell_text(written_tests(tests))
    except ValueError as error:
        raise BadRow(reasons.BAD_TESTS, f"they are {error}") from None


def _assertions(callee: str, inputs: list[object], outputs: list[object]) -> list[str] | None:
    """Tests from the arguments and the results of calls, as APPS and TACO list them."""
    calls = [arguments for arguments in inputs if isinstance(arguments, list)]
    if not len(calls) == len(inputs) == len(outputs):
        return None
    # Most of their rows wrap each result in a list, as they do the arguments.
    wrapped = [each[0] for each in outputs if isinstance(each, list) and len(each) == 1]
    results = wrapped if len(wrapped) == len(outputs) else outputs
    return [
        f"assert {callee}({', '.join(map(repr, arguments))}) == {result!r}"
        for arguments, result in zip(calls, results, strict=True)
    ]


def _unnamed(question: str, tests: str) -> Iterator[tuple[str, str]]:
    """Each name that the tests need and the question does not give, with the tests' first use."""
    nodes = [node for statement in _statements(tests) for node in ast.walk(statement)]
    known = {*dir(builtins), *map(_name_bound, nodes)}
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        is_check = isinstance(call.func, ast.Name) and call.func.id == "check"
        for used in (call.func, *call.args[:is_check]):
            if isinstance(used, ast.Name) and used.id not in known and "*" not in known:
                known.add(used.id)
                if not _is_named(used.id, question):
                    yield used.id, ast.unparse(call) if used is call.func else f"{used.id}(...)"


def _name_bound(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.alias():
            return node.asname or node.name
    return getattr(node, "name", None)


def _is_named(name: str, question: str) -> bool:
    """Whether a question gives a name. A plain word such as `add` may be there only as prose."""
    if not (name.isalpha() and name.islower()):
        return re.search(rf"\b{name}\b", question) is not None
    return re.search(rf"\b{name}\(|(?i:{_INTRODUCES}){name}\b", question) is not None


def _signature(unnamed: tuple[str, str], solution: str) -> str:
    """The function as the solution declares it, or else as the tests call it."""
    name, call = unnamed
    block = last_block(solution, PYTHON)
    for statement in _statements(block.code if block else solution):
        if isinstance(statement, ast.FunctionDef) and statement.name == name:
            return f"{name}({ast.unparse(statement.args)})"
    return call


def _awaits_call(tests: str) -> bool:
    """Whether they define `check(candidate)` and never call it, as HumanEval's do."""
    nodes = [node for statement in _statements(tests) for node in ast.walk(statement)]
    defined = any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in nodes)
    return defined and not any(isinstance(node, ast.Name) and node.id == "check" for node in nodes)


def _is_stub(question: str) -> bool:
    """Whether the question is itself Python, and ends in a function or a class to finish."""
    statements = _statements(question)
    return bool(statements) and isinstance(statements[-1], ast.FunctionDef | ast.ClassDef)


def _statements(text: str) -> list[ast.stmt]:
    with suppress(ValueError):
        return parse_python(text).body
    return []
