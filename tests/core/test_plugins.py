import sys

import pytest
from pydantic import TypeAdapter, ValidationError

from nightschool.config.base import PluginName
from nightschool.core.errors import InputError
from nightschool.core.plugins import load_plugin, plugin_digest

NAME = "my plugins/code.py:scale"
FILES = {
    "my plugins/code.py": (
        "from own_units import sizes\nfrom .factors import FACTOR\n\n"
        "def scale(x):\n    return x * FACTOR * sizes.DOZEN\n"
    ),
    "my plugins/factors.py": "FACTOR = 2\n",
    "own_units/__init__.py": "",
    "own_units/sizes.py": "DOZEN = 12\n",
    "unused.py": "",
}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for file, text in FILES.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text)
    return tmp_path


def test_a_plugin_imports_the_workspaces_modules_and_is_loaded_as_it_is_now(root):
    assert load_plugin(root, NAME)(1) == 24
    (root / "my plugins/factors.py").write_text("FACTOR = 3\n")
    assert load_plugin(root, NAME)(1) == 36


@pytest.mark.parametrize("file", FILES)
def test_the_digest_follows_the_code_that_can_run_and_runs_none(file, root):
    before = plugin_digest(root, NAME)
    (root / file).write_text(f'"""Words."""\n# More.\n{FILES[file]}')
    assert plugin_digest(root, NAME) == before
    (root / file).write_text(f"{FILES[file]}raise SystemExit\n")
    assert (plugin_digest(root, NAME) == before) == (file == "unused.py")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "There is no file mine.py"),
        ("def other(): ...", "mine.py has no function f"),
        ("f = 3", "mine.py has no function f"),
        ("\ndef f(:", "mine.py, line 2, is not valid Python"),
        ("def f(): ...\nimport absent_one", r"'absent_one' \(mine.py, line 2\). Install it"),
        ("import json\nf = json.loads('')", r"JSONDecodeError: .* \(mine.py, line 2\)"),
        ("def f(): ...\nraise SystemExit(0)", r"SystemExit: 0 \(mine.py, line 2\)"),
    ],
)
def test_a_fault_is_named_with_the_users_line(text, message, root):
    if text:
        (root / "mine.py").write_text(text)
    with pytest.raises(InputError, match=message):
        load_plugin(root, "mine.py:f")


@pytest.mark.parametrize("name", ["mine.py", "mine:f", "../mine.py:f", "/mine.py:f", "a.py:1"])
def test_a_name_is_a_function_in_a_file_of_the_workspace(name):
    with pytest.raises(ValidationError, match="names no function"):
        TypeAdapter(PluginName).validate_python(name)


def test_the_digest_follows_a_neighbour_that_is_imported_by_its_bare_name(root):
    (root / "own").mkdir()
    (root / "own/main.py").write_text("import neighbour\ndef f(): ...\n")
    digests = set()
    for value in (1, 2):
        (root / "own/neighbour.py").write_text(f"VALUE = {value}\n")
        digests.add(plugin_digest(root, "own/main.py:f"))
    assert len(digests) == 2
