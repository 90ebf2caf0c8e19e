import json
import os
import shutil
import signal
import subprocess
import sysconfig
from collections import defaultdict
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


class Shell:
    """A user at a terminal in one folder."""

    def __init__(self, root, prefect_home):
        self.root = root
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_API")}
        self.environment |= {
            "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
            "PREFECT_HOME": str(prefect_home),
            "HF_HUB_OFFLINE": "1",
            "COLUMNS": "120",
        }

    def start(self, *command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # As at a terminal, even if the tests themselves run in the background.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
        return subprocess.Popen(
            command, cwd=self.root, env=self.environment, process_group=0, **options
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

    def status(self):
        """For each state but `cached`, its stages and their reasons."""
        states = defaultdict(dict)
        for stage in json.loads(self("nightschool", "status", "--json").stdout)["stages"]:
            if stage["state"] != "cached":
                states[stage["state"]][stage["name"]] = stage["why"]
        return dict(states)

    def metrics(self):
        return json.loads((self.root / "reports/metrics.json").read_text())["models"]

    def append(self, file, text):
        with (self.root / file).open("a") as stream:
            stream.write(text)

    def own_copy_of_nightschool(self):
        """From now on commands run a copy of the package, which a test may edit."""
        package = self.root.parent / "site/nightschool"
        shutil.copytree(REPOSITORY / "nightschool", package)
        for part in ("flows", "stages"):
            shutil.copytree(REPOSITORY / part, package / part)
        self.environment["PYTHONPATH"] = str(package.parent)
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
