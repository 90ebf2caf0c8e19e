"""Downloading a model from a hub on loopback that fails now and then."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, snapshot_download

from nightschool.core.errors import InputError, TransientError
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint

COMMIT = "a" * 40
MODEL = Checkpoint("owner/model", COMMIT, "content")


class Hub(BaseHTTPRequestHandler):
    """Serves `server.folder`. A request that matches `server.failing` gets `server.status`."""

    def do_GET(self):
        server = self.server
        if server.failing and re.search(server.failing, f"{self.command} {self.path}"):
            return server.status and self.reply(server.status)
        files = {path.name: path.read_bytes() for path in server.folder.iterdir()}
        oids = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        name = self.path.partition("?")[0].rpartition("/")[2]
        if name == COMMIT:
            tree = [
                {"type": "file", "path": p, "size": len(files[p]), "oid": oids[p]} for p in files
            ]
            return self.reply(200, json.dumps(tree).encode())
        if name in files:
            return self.reply(200, files[name], ETag=oids[name])
        return self.reply(404, **{"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def reply(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in {
            "Content-Length": len(content),
            "X-Repo-Commit": COMMIT,
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder = Path(shutil.copytree(tiny.location, tmp_path / "served"))
        server.failing, server.status = None, 503
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("time.sleep", lambda _: None)  # The hub's client retries by itself.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize("status", [429, 503, pytest.param(None, id="hung up")])
def test_an_outage_is_a_passing_fault_and_no_missing_file(method, status, hub):
    MODEL.weights()
    hub.failing, hub.status = f"{method} .*generation_config", status
    with pytest.raises(TransientError, match=str(status or "cannot be reached")):
        MODEL.file("generation_config.json")
    hub.failing = None
    assert (MODEL.folder() / "generation_config.json").is_file()


def test_a_file_that_is_forbidden_is_bad_input_and_no_missing_file(hub):
    MODEL.weights()
    hub.failing, hub.status = "generation_config", 403
    with pytest.raises(InputError, match="HF_TOKEN"):
        MODEL.file("generation_config.json")


@pytest.mark.parametrize("file", ["chat_template.jinja", "tokenizer_config.json", "tokenizer.json"])
def test_a_tokenizer_is_fetched_whole_or_not_at_all(file, hub):
    hub.failing = file
    with pytest.raises(TransientError, match="503"):
        MODEL.fetch_tokenizer()


@pytest.mark.parametrize("by", ["Nightschool", "hf download"])
def test_a_model_that_is_downloaded_needs_no_hub(by, hub):
    (hub.folder / "generation_config.json").unlink()
    if by == "Nightschool":
        MODEL.fetch_tokenizer()
        MODEL.folder()
    else:
        snapshot_download(MODEL.location, revision=COMMIT, endpoint=constants.ENDPOINT)
    hub.failing = "."
    MODEL.fetch_tokenizer()
    assert MODEL.file("generation_config.json") is None
    saved = Checkpoint(str(MODEL.folder()), None, "content")
    template = (hub.folder / "chat_template.jinja").read_text()
    assert ChatFormat.load(saved, "").tokenizer.chat_template == template
