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
OUTAGES = {
    "1" * 40: (429, "HEAD .*README.md"),
    "2" * 40: (503, "HEAD .*dataset_infos.json"),
    "3" * 40: (502, "GET .*/tree/"),
    "4" * 40: (500, "GET .*/revision/"),
    "5" * 40: (429, "HEAD .*train.jsonl"),
    "6" * 40: (503, "GET .*train.jsonl"),
}
"""Commits for each of which one kind of request fails, while the hub is down."""
REVISIONS |= {commit: commit for commit in OUTAGES}


def files_at(commit):
    def rows(split):
        row = {"question": f"{split} {commit[0]}?", "choices": ["no", "yes"], "answer": 1}
        return json.dumps(row) + "\n"

    return {"README.md": CARD, "train.jsonl": rows("train"), "test.jsonl": rows("test")}


class Hub(BaseHTTPRequestHandler):
    """Serves the one data set school/sums."""

    def do_GET(self):
        self.server.asked.append(request := f"{self.command} {unquote(self.path)}")
        for commit, (status, pattern) in OUTAGES.items():
            if self.server.is_down and commit in request and re.match(pattern, request):
                return self.reply("", status)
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
import json, pathlib, sys, time
from nightschool.config.stages.data import DataSettings
from nightschool.core.errors import NightschoolError
from nightschool.data.sources.catalogue import catalogue
from nightschool.pins.inputs import fingerprint
from nightschool.data.ingest.summary import IngestSummary

time.sleep = lambda seconds: None  # The hub's client pauses between its own retries.

def outcome(source):
    data = DataSettings.model_validate({"sources": [source]})
    try:
        versions = fingerprint(pathlib.Path(), data, str)
        [origin] = catalogue(pathlib.Path(), data.sources)
        problems = [row.problem for row in IngestSummary(data).read(origin)]
    except NightschoolError as error:
        return f"{type(error).__name__}: {error}"
    return [versions, [[p.source, p.question, p.answer] for p in problems]]

print(json.dumps({name: outcome(source) for name, source in json.loads(sys.argv[1]).items()}))
"""
SOURCE = {"path": "hf://school/sums", "config": "main", "grader": "choice"}
CASES = {
    "latest": SOURCE,
    "tagged": {**SOURCE, "revision": "v1", "split": "test"},
    "sliced": {**SOURCE, "split": "train[:1]+train[:1]"},
    "unfetchable": {**SOURCE, "revision": UNFETCHABLE},
    "no data set": {**SOURCE, "path": "hf://school/none"},
    "no revision": {**SOURCE, "revision": "v9"},
    "no config": {**SOURCE, "config": "other"},
    "no split": {**SOURCE, "split": "other"},
}


@pytest.fixture(scope="module")
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.is_down = [], False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def ask(hub, tmp_path_factory):
    shared = tmp_path_factory.mktemp("hub")

    def ask(cases, home=shared, client=CLIENT, **variables):
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env.update(
            HF_HOME=str(home),
            HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}",
            HF_HUB_DISABLE_TELEMETRY="1",
            HF_UPDATE_DOWNLOAD_COUNTS="0",
            **variables,
        )
        command = [sys.executable, "-c", client, json.dumps(cases)]
        return json.loads(subprocess.check_output(command, cwd=home, env=env))

    return ask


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


def test_only_the_split_that_is_asked_for_is_downloaded(outcomes, hub):
    files = {each.partition("/resolve/")[2] for each in hub.asked if each.endswith(".jsonl")}
    assert {f"{NEW}/train.jsonl", f"{OLD}/test.jsonl"} <= files
    assert not {f"{NEW}/test.jsonl", f"{OLD}/train.jsonl"} & files
    assert outcomes["sliced"][1] == 2 * outcomes["latest"][1]


def test_another_commit_in_the_cache_is_never_used(outcomes):
    assert "cannot be loaded" in outcomes["unfetchable"]


def test_an_outage_is_a_passing_fault_and_leaves_nothing_wrong_in_the_cache(ask, hub, monkeypatch):
    cases = {commit[0]: {**SOURCE, "revision": commit} for commit in OUTAGES}
    with monkeypatch.context() as patch:
        patch.setattr(hub, "is_down", True)
        during = ask(cases)
    assert during == {
        commit[0]: f"UnreachableError: The hub failed to send {SOURCE['path']}: it answered "
        f"{status}. Try again later."
        for commit, (status, _) in OUTAGES.items()
    }
    for name, (_, problems) in ask(cases).items():
        assert problems == [["sums", f"train {name}?\n\nA. no\nB. yes", "B"]]


def test_wrong_names_are_explained(outcomes):
    assert "shows no data set hf://school/none" in outcomes["no data set"]
    assert "has no revision v9" in outcomes["no revision"]
    assert "Available: ['main']" in outcomes["no config"]
    assert "['train', 'test']" in outcomes["no split"]


@pytest.mark.usefixtures("outcomes")
def test_offline_a_full_commit_is_read_from_the_cache(ask):
    cases = {"branch": SOURCE, "commit": {**SOURCE, "revision": NEW}}
    offline = ask(cases, HF_HUB_OFFLINE="1")
    assert "set revision to a full commit hash" in offline["branch"]
    assert offline["commit"][1] == [["sums", "train b?\n\nA. no\nB. yes", "B"]]


@pytest.mark.slow
@pytest.mark.usefixtures("outcomes")
def test_in_an_outage_a_full_commit_is_read_from_the_cache(ask, hub, monkeypatch):
    monkeypatch.setattr(hub, "is_down", True)
    monkeypatch.setitem(OUTAGES, NEW, (503, "."))
    outcome = ask({"commit": {**SOURCE, "revision": NEW}})["commit"]
    assert outcome[1] == [["sums", "train b?\n\nA. no\nB. yes", "B"]]


@pytest.mark.slow
def test_offline_a_whole_data_set_that_datasets_cached_is_read_at_its_commit(ask, tmp_path):
    download = f"import datasets; datasets.load_dataset('school/sums', revision='{OLD}'); print(0)"
    ask({}, home=tmp_path, client=download)
    cases = {commit: {**SOURCE, "revision": commit} for commit in (OLD, NEW)}
    offline = ask(cases, home=tmp_path, HF_HUB_OFFLINE="1")
    assert offline[OLD][1] == [["sums", "train a?\n\nA. no\nB. yes", "B"]]
    assert "the cache holds another" in offline[NEW]
