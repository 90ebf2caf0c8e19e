import shutil
import weakref

import pytest

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.errors import TransientError
from nightschool.core.workspace import Workspace
from nightschool.rollouts.policy import open_policy
from nightschool.types.problem import Problem

SETTINGS = PromptSettings(system=""), RuntimeSettings(device="cpu", engine="torch")


def ask(policy):
    return policy.sample([Problem("1 + 2 + 3", "6")], Decoding(max_tokens=24), 0, samples=2)


def test_leaving_the_context_frees_the_model(tiny, tmp_path):
    with open_policy(Workspace(tmp_path), tiny.location, *SETTINGS) as policy:
        ask(policy)
        model = weakref.ref(policy.engine._engine.model)
    assert model() is None


def test_a_damaged_tokenizer_cache_is_replaced(tiny, tmp_path):
    workspace = Workspace(tmp_path)
    with open_policy(workspace, tiny, *SETTINGS) as policy:
        first = ask(policy)
    (file,) = workspace.samples.glob("*-tokenizer.sqlite")
    file.write_bytes(b"not a database" * 100)
    for _ in range(2):
        with open_policy(workspace, tiny, *SETTINGS) as policy:
            assert ask(policy) == first
    assert file.read_bytes().startswith(b"SQLite")


def test_weights_that_are_replaced_before_they_load_are_not_sampled(tiny, tiny_teacher, tmp_path):
    folder = shutil.copytree(tiny.location, tmp_path / "model")
    with open_policy(Workspace(tmp_path), str(folder), *SETTINGS) as policy:
        shutil.copy(tiny_teacher.file("model.safetensors"), folder)
        with pytest.raises(TransientError, match="was replaced while it was in use"):
            ask(policy)
