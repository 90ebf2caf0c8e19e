"""The user's own functions, each named as `path/in/workspace.py:function`."""

import ast
import importlib
import reprlib
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.syntax import PACKAGE, DottedName, imports, syntax


def plugin_digest(root: Path, name: str, *, docstrings: bool = False) -> str:
    """A hash of a plug-in's file and the workspace modules that it imports, without comments."""
    trees = _trees(root, name)
    nodes = (node for tree in trees.values() for node in ast.walk(tree) if docstrings)
    told = [ast.get_docstring(n) for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)]
    return digest({file: syntax(tree) for file, tree in trees.items()}, *told)[:16]


def load_plugin(root: Path, name: str) -> Callable[..., Any]:
    file, _, function = name.rpartition(":")
    content = digest([ast.dump(tree) for tree in _trees(root, name).values()])
    try:
        module = _imported(root.resolve(), file, content)
    except (Exception, SystemExit) as error:
        cure = "Correct it."
        if isinstance(error, ModuleNotFoundError):
            cure = "Install it, or import a module of yours by its path from the workspace."
        raise InputError(f"{file} does not import: {explain(root, name, error)}. {cure}") from error
    found: Callable[..., Any] | None = getattr(module, function, None)
    if not callable(found):
        raise _no_function(file, function)
    return found


def explain(root: Path, name: str, error: BaseException) -> str:
    """What the plug-in raised, and the last line of the user's that it passed through."""
    own = {str(root.resolve() / file): file for file in _trees(root, name)}
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename in own]
    what = f"{type(error).__name__}: {error}".rstrip(".: ")
    return f"{what} ({own[frames[-1].filename]}, line {frames[-1].lineno})" if frames else what


def failed_on(question: str, response: str) -> str:
    """Excerpts of a response and its question, to say what a user's function failed on."""
    brief = reprlib.Repr()
    brief.maxstring = 120
    return f"on the response {brief.repr(response)} to {brief.repr(question)}"


@cache
def _imported(root: Path, file: str, content: str) -> ModuleType:
    # In a package of its own, so that the file may have any name, such as code.py.
    package = ModuleSpec(f"workspace_{digest(str(root), content)[:12]}", None, is_package=True)
    package.submodule_search_locations = [str(root)]
    sys.modules.setdefault(package.name, module_from_spec(package))
    if str(root) not in sys.path:
        sys.path.append(str(root))  # Last, so that no file of the user's hides a library.
    importlib.invalidate_caches()
    # Bytecode is trusted by its source's size and time in seconds, which a quick edit may keep.
    writing, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return importlib.import_module(".".join((package.name, *_parts(file))))
    finally:
        sys.dont_write_bytecode = writing


def _trees(root: Path, name: str) -> dict[str, ast.Module]:
    """Each file of the workspace that importing the plug-in can run."""
    file, _, function = name.rpartition(":")
    if not (root / file).is_file():
        raise InputError(f"There is no file {file} in {root}. Write it, or correct {name}.")
    trees: dict[str, ast.Module] = {}
    waiting = [file, *_files(root, _parts(file))]
    while waiting:
        if (each := waiting.pop()) not in trees:
            trees[each] = _parsed(root, each)
            folder = _parts(each)[:-1]
            for module in imports(trees[each], folder):
                # The file may have put its own folder on sys.path.
                waiting += _files(root, module) + _files(root, (*folder, *module))
    if not {function, "*"} & set(_bound_names(trees[file])):
        raise _no_function(file, function)
    return trees


def _parsed(root: Path, file: str) -> ast.Module:
    try:
        return ast.parse((root / file).read_bytes(), file)
    except SyntaxError as error:
        place = f"{file}, line {error.lineno}," if error.lineno else file
        raise InputError(f"{place} is not valid Python: {error.msg}. Correct it.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{file} cannot be read as Python: {error}. Correct it.") from None


def _files(root: Path, module: DottedName) -> list[str]:
    """The workspace files that importing `module` runs, apart from Nightschool's in a checkout."""
    stems = ["/".join(module[: depth + 1]) for depth in range(len(module)) if module[0] != PACKAGE]
    files = (stem + ending for stem in stems for ending in (".py", "/__init__.py"))
    return [file for file in files if (root / file).is_file()]


def _bound_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name


def _parts(file: str) -> DottedName:
    return PurePosixPath(file).with_suffix("").parts


def _no_function(file: str, function: str) -> InputError:
    return InputError(f"{file} has no function {function}. Define it, or correct the name.")
