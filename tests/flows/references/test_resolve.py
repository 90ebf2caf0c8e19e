import json
import shutil
from pathlib import Path

import pytest

from nightschool.config.endpoint import ServedModel
from nightschool.config.settings import read_settings
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.flows.references import check_reference, last_made

URL = "runtime.endpoint.url=http://127.0.0.1:1/v1"  # Never asked.


@pytest.fixture
def hub(monkeypatch):
    """The names that the hub was asked for. Each is at the commit `abc`."""
    asked = []

    def latest(name, **_):
        asked.append(name)
        return "abc"

    monkeypatch.setattr("nightschool.models.hub._latest_revision", latest)
    return asked


@pytest.mark.parametrize(
    ("reference", "error"),
    [
        ("stf", "stf has no model. Did you mean sft?"),
        ("champoin", "Did you mean champion?"),
        ("exp-1:stf", "Did you mean exp-1:sft?"),
        ("gpt2", "owner/name on the hub"),
        ("", "An empty name has no model"),
        ("x" * 5000, "has no model"),
        ("models/bsae", "There is no folder or file models/bsae"),
        ("gone/model.gguf", "There is no folder or file"),
        ("models", "The folder models has no config.json"),
        ("params.yaml", "params.yaml is not a GGUF file"),
        ("sft", "Make it with `nightschool run sft`"),
        ("champion", "has no release yet"),
        ("20260101-000000-abcdef", "has no release 20260101-000000-abcdef"),
        ("exp-1:sft", "There is no experiment or git revision exp-1 here"),
        ("served:", "Write the model's name after served:"),
        ("served:big", "runtime.endpoint.url does not say where"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_explained_and_never_sent_to_the_hub(smoke, hub, reference, error):
    workspace = Workspace(smoke)
    with pytest.raises(InputError) as raised:
        check_reference(workspace, read_settings(workspace.params), reference)
    assert error in str(raised.value)
    assert hub == []


def test_a_hub_model_keeps_its_locked_revision_and_is_not_added_to_the_lock(new, opened, hub):
    lock = json.dumps({"format": 1, "models": {"owner/locked": "old"}})
    (new.root / "models.lock").write_text(lock)
    with opened(new, "owner/locked") as locked, opened(new, "owner/other") as other:
        assert (locked.model.revision, other.model.revision) == ("old", "abc")
    assert hub == ["owner/other"]
    assert (new.root / "models.lock").read_text() == lock


def test_a_served_model_has_the_fields_that_the_settings_give_it(new, opened):
    teacher = "synthesize.teacher={model: owner/big, revision: v2}"
    for reference in ("owner/big", "served:owner/big"):
        with opened(new, reference, URL, teacher) as resolved:
            assert resolved.model == ServedModel(model="owner/big", revision="v2")
    with opened(new, "served:llama3:sft") as resolved:
        assert resolved.model == ServedModel(model="llama3:sft")

    shutil.copytree(new.root / "models/teacher", new.root / "owner/big")
    with pytest.raises(InputError, match=r"Write served:owner/big or \./owner/big"):
        opened(new, "owner/big").__enter__()


def test_a_relative_path_starts_at_the_current_folder_or_else_the_workspace(new, opened):
    for reference in ("teacher", "models/teacher"):
        with opened(new, reference, cwd=new.root / "models") as resolved:
            assert Path(resolved.model.location) == new.root / "models/teacher"


def test_a_stage_wins_over_a_folder_of_its_name_and_says_so(new, opened, capsys):
    shutil.copytree(new.root / "models/teacher", new.root / "base")
    with opened(new, "base") as stage, opened(new, "./base") as folder:
        assert Path(stage.model.location) == new.root / "models/base"
        assert Path(folder.model.location) == new.root / "base"
    assert capsys.readouterr().err.count("For the folder, write ./base") == 1


def test_a_stage_keeps_the_prompt_that_it_was_trained_with(finished, opened):
    edits = "prompt.system=Edited.", "prompt.template_options={enable_thinking: false}"
    # prefer is off, and passes the model of sft on.
    for reference in (
        "sft",
        "prefer",
        "artifacts/sft/model",
        "artifacts/quantize/model/model.gguf",
    ):
        with opened(finished, reference, *edits) as resolved:
            assert (resolved.prompt.system, resolved.prompt.template_options) == ("", {})
    for reference in ("base", "models/teacher"):
        with opened(finished, reference) as resolved:
            assert resolved.prompt.system == "Edited."


def test_only_todays_settings_can_turn_the_sandbox_off(finished, opened):
    file = finished.root / "artifacts/sft/manifest.json"
    manifest = json.loads(file.read_text())
    manifest["pin"]["settings"]["prompt"]["tools"] = {"python": {"unsafe_no_sandbox": True}}
    file.unlink()
    file.write_text(json.dumps(manifest))
    with opened(finished, "sft") as resolved:
        assert resolved.prompt.tools.python.unsafe_no_sandbox is False


def test_the_default_model_is_the_last_that_was_made(finished, smoke):
    assert last_made(Workspace(finished.root)) == "quantize"
    shutil.rmtree(finished.root / "artifacts/quantize")
    assert last_made(Workspace(finished.root)) == "distill"
    with pytest.raises(InputError, match="No model has been trained yet"):
        last_made(Workspace(smoke))
