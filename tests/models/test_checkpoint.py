import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from nightschool.config.settings import parse_settings
from nightschool.core.errors import InputError, UnreachableError
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import Checkpoint, named_checkpoint, pass_on, stage_checkpoint
from nightschool.pins.pins import update_revisions


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "w").mkdir()
    return Workspace(tmp_path / "w")


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    def use(port):
        template = f"http://127.0.0.1:{port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    return use


@pytest.fixture
def hub(use_hub):
    """A hub on loopback with one model, whose newest commit a test can move."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked += 1
            self.send_response(200 if self.path.startswith("/owner/model/") else 404)
            self.send_header("X-Repo-Commit", server.commit)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commit, server.asked = "a" * 40, 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        use_hub(server.server_port)
        yield server
        server.shutdown()


def test_a_revision_is_asked_for_once_and_moves_only_on_update(hub, workspace):
    first = named_checkpoint(workspace, "owner/model")
    hub.commit = "b" * 40
    assert named_checkpoint(workspace, "owner/model") == first
    assert (first.revision, hub.asked) == ("a" * 40, 1)

    update_revisions(workspace, parse_settings({"model": {"name": "owner/model"}}, "test"))
    second = named_checkpoint(workspace, "owner/model")
    assert second.revision == "b" * 40
    assert second.content != first.content


@pytest.mark.parametrize(
    ("name", "cause"), [("owner/other", "has none by that name"), ("./no/such", "neither a folder")]
)
def test_an_unknown_model_is_bad_input(name, cause, hub, workspace):
    with pytest.raises(InputError, match=cause):
        named_checkpoint(workspace, name)
    assert not workspace.models_lock.exists()


def test_an_unreachable_hub_is_a_passing_fault(use_hub, workspace):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        use_hub(closed.getsockname()[1])
        with pytest.raises(UnreachableError, match="cannot be reached"):
            named_checkpoint(workspace, "owner/model")


def test_a_folder_is_known_by_its_content(tiny, workspace):
    for name in ("one", "two"):
        shutil.copytree(tiny.location, workspace.root / name)
    (workspace.root / "two/README.md").write_text("Notes are no part of a model.")
    assert named_checkpoint(workspace, "one").content == named_checkpoint(workspace, "two").content
    (workspace.root / "two/chat_template.jinja").write_text("{{ messages }}")
    assert named_checkpoint(workspace, "one").content != named_checkpoint(workspace, "two").content


def test_a_reference_survives_moving_the_workspace(tiny, workspace, tmp_path):
    shutil.copytree(tiny.location, workspace.model("sft"))
    sft = stage_checkpoint(workspace, "sft")
    pass_on(workspace, "rl", sft)
    moved = Workspace(workspace.root.rename(tmp_path / "moved"))
    assert stage_checkpoint(moved, "rl") == stage_checkpoint(moved, "sft")
    assert stage_checkpoint(moved, "rl").content == sft.content


def test_a_reference_to_a_changed_model_has_its_new_hash(tiny, tiny_teacher, workspace):
    shutil.copytree(tiny.location, workspace.model("sft"))
    pass_on(workspace, "rl", stage_checkpoint(workspace, "sft"))
    shutil.copytree(tiny_teacher.location, workspace.model("sft"), dirs_exist_ok=True)
    assert stage_checkpoint(workspace, "rl") == stage_checkpoint(workspace, "sft")


def test_a_downloaded_model_in_shards_is_found_offline(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    snapshot = tmp_path / "models--owner--model/snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    checkpoint = Checkpoint("owner/model", "a" * 40, "")
    with pytest.raises(InputError, match="cannot be reached"):
        checkpoint.weights()

    (snapshot / "model.safetensors.index.json").write_text('{"weight_map": {"w": "1.safetensors"}}')
    (snapshot / "1.safetensors").touch()
    assert checkpoint.weights() == [snapshot / "1.safetensors"]
