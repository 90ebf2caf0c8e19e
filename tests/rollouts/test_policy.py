import weakref

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import Decoding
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
