import json
import os
import shutil
import signal
import subprocess
import sysconfig
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest

from nightschool.config.yaml import read_yaml
from nightschool.core.telemetry import NO_TELEMETRY

REPOSITORY = Path(__file__).parents[2]


class Shell:
    """A user at a terminal in one folder."""

    def __init__(self, root, prefect_home):
        self.root = root
        self.account = {}
        """Popen's options for running as another user."""
        self.environment = NO_TELEMETRY | {  # For programs other than ours, too.
            "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
            "PREFECT_HOME": str(prefect_home),
            "HF_HUB_OFFLINE": "1",
            "COLUMNS": "120",
        }

    def start(self, *command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        options |= self.account
        # As at a terminal, even if the tests themselves run in the background.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
        theirs = ("PREFECT_", "NIGHTSCHOOL_WEBHOOK")  # A test must reach no server of the user's.
        variables = {k: v for k, v in os.environ.items() if not k.startswith(theirs)}
        return subprocess.Popen(
            command, cwd=self.root, env=variables | self.environment, process_group=0, **options
        )

    def __call__(self, *command, status=0):
        process = self.start(*command)
        stdout, stderr = process.communicate()
        assert process.returncode == status, stdout + stderr
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    def set(self, *assignments):
        self("nightschool", "set", *assignments)

    def run(self, *arguments):
        return json.loads(self("nightschool", "run", "--json", *arguments).stdout)

    def night(self):
        return json.loads(self("nightschool", "nightly", "--once", "--json").stdout)

    def status(self):
        """For each state but `cached`, its stages and their reasons. prefer is off in smoke."""
        states = defaultdict(dict)
        off_by_default = [f"{name}.enabled is false" for name in ("prefer", "select", "scorer")]
        for stage in json.loads(self("nightschool", "status", "--json").stdout)["stages"]:
            if stage["state"] != "cached" and stage["why"] not in off_by_default:
                states[stage["state"]][stage["name"]] = stage["why"]
        return dict(states)

    def metrics(self):
        return json.loads((self.root / "reports/metrics.json").read_text())["models"]

    def append(self, file, text):
        with (self.root / file).open("a") as stream:
            stream.write(text)

    def make_a_source_with(self, command):
        """Add a stage of the user's that runs before all of ours."""
        graph = self.root / "dvc.yaml"
        pin = "always_changed: true"
        graph.write_text(graph.read_text().replace(pin, f"{pin}\n    deps: [made.csv]"))
        self.append("dvc.yaml", f"  make: {json.dumps({'cmd': command, 'outs': ['made.csv']})}\n")

    def forget(self, stage):
        """As if the stage had never run."""
        lock = read_yaml(self.root / "dvc.lock")
        forgotten = lock["stages"].pop(stage)
        (self.root / "dvc.lock").write_text(json.dumps(lock))
        for entry in self.root.glob(".dvc/cache/runs/*/*/*"):
            if read_yaml(entry)["cmd"] == forgotten["cmd"]:
                entry.unlink()
        self("rm", "-r", *(out["path"] for out in forgotten["outs"]))

    def processes(self):
        """The live ones that work in this folder."""
        return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(self.root)]

    def wait_until(self, condition):
        """The limit only keeps a broken test from hanging."""
        deadline = time.monotonic() + 240
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.25)
        return result

    def own_copy_of_nightschool(self, site=None):
        """From now on commands run a copy of the package in `site`, which a test may edit."""
        package = (site or self.root.parent / "site") / "nightschool"
        shutil.copytree(REPOSITORY / "nightschool", package)
        for part in ("flows", "stages"):
            shutil.copytree(REPOSITORY / part, package / part)
        self.environment["PYTHONPATH"] = str(package.parent)
        return package

    def become_a_checkout(self):
        """From now on the workspace holds Nightschool's source, and commands run that."""
        package = self.own_copy_of_nightschool(self.root)
        (package / "stages").rename(self.root / "stages")
        (package / "stages").symlink_to(self.root / "stages")
        return package


@pytest.fixture(scope="session")
def prefect_home(tmp_path_factory):
    return tmp_path_factory.mktemp("prefect")


@pytest.fixture
def empty(tmp_path, prefect_home):
    return Shell(tmp_path, prefect_home)


@pytest.fixture
def new(smoke, tmp_path, prefect_home):
    """A smoke workspace in which nothing has run."""
    return Shell(shutil.copytree(smoke, tmp_path / "a workspace"), prefect_home)


@pytest.fixture(scope="session")
def first_run(smoke, made_once, prefect_home):
    def fill(folder):
        shell = Shell(shutil.copytree(smoke, folder), prefect_home)
        (folder / "first run.json").write_text(json.dumps(shell.run()))

    return made_once("finished", fill)


@pytest.fixture
def finished(first_run, tmp_path, prefect_home):
    """A smoke workspace after a whole run, and moved since, which must make nothing stale."""
    return Shell(shutil.copytree(first_run, tmp_path / "a workspace"), prefect_home)


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.messages.append(json.loads(body))
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.end_headers()


@pytest.fixture
def webhook():
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.messages, server.statuses = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/secret"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
