"""Reads a problem's test code, to work out what the tests' process needs before any program runs.

The tests take from the program only the names that nothing trusted defines. So a program cannot
change what `abs`, `math.isclose` or one of the question's own helpers means to them.
"""

import __future__

import ast
import builtins
import datetime
import re
import sys
from collections.abc import Iterable, Iterator

from nightschool.grading.code.harness.guards import TESTS
from nightschool.grading.code.harness.program import MODULE
from nightschool.grading.code.harness.runner import SHARE
from nightschool.grading.code.syntax import compile_statements, parse_python

_PLACEHOLDER = re.compile(
    r"pass|\.\.\.|raise .*|return(?: (?:\[\]|\{\}|\(\)|''|None|False|True|-?[\d.]+))?"
)

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef


def plan_tests(tests: str, stub: str, solution: str) -> dict[str, object]:
    """What `harness.runner` is sent. Raises ValueError if the tests are not Python.

    `stub` is the code in the question, and `solution` the reference program. Both may be empty.
    """
    tree = parse_python(tests)
    given, solved = _statements(stub), _statements(solution)
    wanted = _read_names(tree) - _bound_names(tree.body)
    known = _bound_names(solved) | _read_names(ast.Module(solved, []))
    preamble = list(_adapted(_preamble(tree, wanted, given, solved), known))
    built_in = wanted & vars(builtins).keys()
    certain = [each for each in preamble if not isinstance(each, ast.Try)]
    if _reaches_program(tree, wanted - built_in - _bound_names(certain)):
        # Otherwise the task must be to write a function with a built-in's name, such as `sum`.
        built_in &= {each.name for each in (*given, *solved) if isinstance(each, _Definition)}
    return {
        "preamble": compile_statements(
            preamble, "<question>", __future__.annotations.compiler_flag
        ),
        "uncalled": _uncalled_tests(tree),
        "tests": compile_statements(list(_adapted(tree.body, known)), TESTS, 0),
        "redefinable": sorted(built_in),
        "checked_lines": _checked_lines(tree),
        "words": [word for word in ("random", "unittest", "StopIteration") if word in tests],
    }


def _preamble(
    tree: ast.Module, wanted: set[str], given: list[ast.stmt], solved: list[ast.stmt]
) -> list[ast.stmt]:
    """The statements that define what the tests use and the program must not supply.

    Those are the standard library, and the functions and records that the question defines in full.
    """
    helpers = [each for each in given[:-1] if _is_helper(each)]
    if wanted & _bound_names(helpers):
        wanted = wanted.union(*map(_read_names, helpers))
    else:
        helpers = []
    undefined = wanted - _bound_names([*given, *solved]) - vars(builtins).keys()
    modules = _used_as_modules(tree) & undefined & sys.stdlib_module_names
    return [
        *(ast.Import([ast.alias(name)]) for name in sorted(modules)),
        *(line for each in (*solved, *given) for line in _star_imports(each, undefined)),
        *(each for each in (*solved, *given) if _imports_standard(each, wanted)),
        *helpers,
    ]


def _is_helper(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ClassDef) and _is_record(statement):
        return all(_has_code(each) for each in statement.body if isinstance(each, _Function))
    return isinstance(statement, _Function) and _has_code(statement)


def _star_imports(statement: ast.stmt, names: set[str]) -> Iterator[ast.stmt]:
    """For `from module import *`, statements that import those of `names` that the module has."""
    match statement:
        case ast.ImportFrom(str(module), [ast.alias("*")]) if module in sys.stdlib_module_names:
            for name in sorted(names):
                attempt = f"try: from {module} import {name}\nexcept ImportError: pass"
                yield from parse_python(attempt).body


def _imports_standard(statement: ast.stmt, wanted: set[str]) -> bool:
    match statement:
        case ast.Import(names):
            modules = [alias.name for alias in names]
        case ast.ImportFrom(str(module), names):
            modules = [module]
        case _:
            return False
    is_standard = all(name.partition(".")[0] in sys.stdlib_module_names for name in modules)
    return is_standard and bool(wanted & _bound_names([statement]))


def _reaches_program(tree: ast.Module, undefined: set[str]) -> bool:
    local = {
        getattr(node, "arg", None) or getattr(node, "name", None) or getattr(node, "id", None)
        for node in ast.walk(tree)
        if not isinstance(getattr(node, "ctx", None), ast.Load)
    }
    modules = {getattr(node, "module", None) for node in ast.walk(tree)}
    return bool(undefined - local) or MODULE in local | modules


def _adapted(statements: list[ast.stmt], known: set[str]) -> Iterator[ast.stmt]:
    """`known` has the names that the reference program uses."""
    for statement in statements:
        match statement:
            case ast.ImportFrom(module, [ast.alias("*")]) if module == MODULE:
                continue  # It would let the program replace any built-in name.
            case ast.ClassDef(name) if _is_record(statement) or name in known:
                # Any other class may be the tests' own way of working out the answer.
                statement.decorator_list.insert(0, ast.Name(SHARE, ast.Load()))
        yield statement


def _is_record(kind: ast.ClassDef) -> bool:
    """Whether a class only holds data, like the `ListNode` that a program is told to return."""
    methods = [each.name for each in kind.body if isinstance(each, _Function)]
    return all(name.startswith("__") for name in methods) and "Test" not in ast.unparse(kind)


def _uncalled_tests(tree: ast.Module) -> list[str]:
    """The classes, and the functions named test…, that the tests leave to a test runner."""
    used, defined = _read_names(tree), list(_in_scope(tree.body))
    functions = [each.name for each in defined if isinstance(each, _Function)]
    classes = [each.name for each in defined if isinstance(each, ast.ClassDef)]
    return [name for name in functions if name.startswith("test") and name not in used] + classes


def _checked_lines(tree: ast.Module) -> set[int]:
    blocks = (node for node in ast.walk(tree) if isinstance(node, ast.With | ast.AsyncWith))
    return {
        line
        for block in blocks
        if any("assert" in ast.unparse(statement) for statement in block.body)
        for line in range(block.lineno, (block.end_lineno or block.lineno) + 1)
    }


def _has_code(function: _Function) -> bool:
    """Whether a function is more than a docstring and a placeholder."""
    bodies = (ast.unparse(each) for each in function.body[bool(ast.get_docstring(function)) :])
    return not all(map(_PLACEHOLDER.fullmatch, bodies))


def _used_as_modules(tree: ast.Module) -> set[str]:
    modules, others = set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name("datetime"), name) if not hasattr(datetime, name):
                others.add("datetime")  # The class of that name.
            case ast.Attribute(ast.Name(name)):
                modules.add(name)
            case ast.Call(ast.Name(name)):
                others.add(name)
    return modules - others


def _read_names(tree: ast.AST) -> set[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def _bound_names(statements: Iterable[ast.stmt]) -> set[str]:
    """The names that these statements define or import."""
    names = set()
    for node in _in_scope(statements):
        if isinstance(node, _Definition):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all that they hold, apart from the insides of functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, _Definition | ast.Lambda):
            yield from _in_scope(ast.iter_child_nodes(node))


def _statements(source: str) -> list[ast.stmt]:
    try:
        return parse_python(source).body
    except ValueError:
        return []
