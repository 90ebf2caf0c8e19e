import shutil

import pytest

from nightschool.core.errors import InputError
from nightschool.flows.commands.ask import ask


@pytest.fixture(autouse=True)
def _in_a_workspace(smoke, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(smoke, tmp_path / "w"))
    monkeypatch.setenv("TQDM_DISABLE", "1")


def test_a_system_message_joins_the_prompt_and_an_overlong_prompt_is_refused(capsys):
    ask("1 + 2 + 3", model="base")
    assert "\\boxed{" in capsys.readouterr().out
    with pytest.raises(InputError, match="no room in its context"):
        ask("1 + 2 + 3", model="base", system="x" * 5000)
