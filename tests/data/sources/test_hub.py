"""The real `datasets` and `huggingface_hub`, against a stand-in for the hub on loopback."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

pytestmark = pytest.mark.xdist_group("hub")

CARD = """---
configs:
- config_name: main
  data_files:
  - {split: train, path: train.jsonl}
  - {split: test, path: test.jsonl}
dataset_info:
- config_name: main
  features:
  - {name: question, dtype: string}
  - {name: choices, list: string}
  - {name: answer, dtype: {class_label: {names: [A, B]}}}
---
"""
OLD, NEW, UNFETCHABLE = "a" * 40, "b" * 40, "c" * 40
REVISIONS = {"v1": OLD, "main": NEW, OLD: OLD, NEW: NEW}


def files_at(commit):
    def rows(split):
        row = {"question": f"{split} {commit[0]}?", "choices": ["no", "yes"], "answer": 1}
        return json.dumps(row) + "\n"

    return {"README.md": CARD, "train.jsonl": rows("train"), "test.jsonl": rows("test")}


class Hub(BaseHTTPRequestHandler):
    """Serves the one data set school/sums."""

    def do_GET(self):
        route = re.fullmatch(
            r"(?:/api)?/datasets/school/sums(?:/([\w-]+)/(\w+)/?(.*))?",
            unquote(urlsplit(self.path).path),
        )
        if not route:
            return self.reply("", 404, {"X-Error-Code": "RepoNotFound"})
        action, revision, name = route.groups()
        if revision == UNFETCHABLE:
            return self.reply("", 400)
        if not (commit := REVISIONS.get(revision or "main")):
            return self.reply("", 404, {"X-Error-Code": "RevisionNotFound"})
        files = files_at(commit)
        oids = {path: hashlib.sha1(text.encode()).hexdigest() for path, text in files.items()}
        tree = [{"type": "file", "path": p, "size": len(files[p]), "oid": oids[p]} for p in files]
        if action in {None, "revision"}:
            return self.reply(json.dumps({"id": "school/sums", "sha": commit}))
        if action == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self.reply(json.dumps([entry for entry in tree if entry["path"] in asked]))
        if action == "tree" and not name:
            return self.reply(json.dumps(tree))
        if action == "resolve" and name in files:
            return self.reply(files[name], 200, {"X-Repo-Commit": commit, "ETag": oids[name]})
        return self.reply("", 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})

    do_HEAD = do_POST = do_GET

    def reply(self, text, status=200, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


# The libraries read their environment on import, so they get a process of their own.
CLIENT = """
import json, pathlib, sys
from nightschool.config.data import DataSettings
from nightschool.core.errors import NightschoolError
from nightschool.data.sources.catalogue import catalogue
from nightschool.pins.inputs import fingerprint
from nightschool.data.ingest.summary import IngestSummary

def outcome(source):
    data = DataSettings.model_validate({"sources": [source]})
    try:
        versions = fingerprint(pathlib.Path(), data, str)
        [origin] = catalogue(pathlib.Path(), data.sources)
        problems = [row.problem for row in IngestSummary(data).read(origin)]
    except NightschoolError as error:
        return str(error)
    return [versions, [[p.source, p.question, p.answer] for p in problems]]

print(json.dumps({name: outcome(source) for name, source in json.loads(sys.argv[1]).items()}))
"""
SOURCE = {"path": "hf://school/sums", "config": "main", "grader": "choice"}
CASES = {
    "latest": SOURCE,
    "tagged": {**SOURCE, "revision": "v1", "split": "test"},
    "unfetchable": {**SOURCE, "revision": UNFETCHABLE},
    "no data set": {**SOURCE, "path": "hf://school/none"},
    "no revision": {**SOURCE, "revision": "v9"},
    "no config": {**SOURCE, "config": "other"},
    "no split": {**SOURCE, "split": "other"},
}


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    home = tmp_path_factory.mktemp("hub")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def ask(cases, **variables):
            env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
            env.update(
                HF_HOME=str(home),
                HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}",
                HF_HUB_DISABLE_TELEMETRY="1",
                HF_UPDATE_DOWNLOAD_COUNTS="0",
                **variables,
            )
            command = [sys.executable, "-c", CLIENT, json.dumps(cases)]
            return json.loads(subprocess.check_output(command, cwd=home, env=env))

        yield ask
        server.shutdown()


@pytest.fixture(scope="module")
def outcomes(ask):
    return ask(CASES)


def test_a_data_set_is_read_at_the_commit_in_its_fingerprint(outcomes):
    assert outcomes["latest"] == [
        {"hf://school/sums/main/train": NEW},
        [["sums", "train b?\n\nA. no\nB. yes", "B"]],
    ]
    assert outcomes["tagged"] == [
        {"hf://school/sums/main/test@v1": OLD},
        [["sums", "test a?\n\nA. no\nB. yes", "B"]],
    ]


def test_another_commit_in_the_cache_is_never_used(outcomes):
    assert "the cache holds another" in outcomes["unfetchable"]


def test_wrong_names_are_explained(outcomes):
    assert "shows no data set hf://school/none" in outcomes["no data set"]
    assert "has no revision v9" in outcomes["no revision"]
    assert "Available: ['main']" in outcomes["no config"]
    assert "['train', 'test']" in outcomes["no split"]


@pytest.mark.usefixtures("outcomes")
def test_offline_a_full_commit_is_read_from_the_cache(ask):
    offline = ask({"branch": SOURCE, "commit": {**SOURCE, "revision": OLD}}, HF_HUB_OFFLINE="1")
    assert "set revision to a full commit hash" in offline["branch"]
    assert offline["commit"][1] == [["sums", "train a?\n\nA. no\nB. yes", "B"]]
