import gc
import json
import os
import random
import shutil
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from filelock import FileLock

from nightschool.core.host import share_cores
from nightschool.core.telemetry import disable_telemetry

disable_telemetry()
share_cores()
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_HOST_IP="127.0.0.1",
)


def pytest_collection_modifyitems(items):
    """A long test that started last would leave the other worker idle."""
    items.sort(key=lambda item: not item.get_closest_marker("first"))


def pytest_runtest_setup():
    """Spare each test's garbage collections a scan of the libraries' millions of objects."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def datasets_folder():
    """GSM8K, MATH-500 and SVAMP as their authors publish them."""
    folder = os.environ.get("NIGHTSCHOOL_DATASETS")
    if not folder:
        pytest.skip("NIGHTSCHOOL_DATASETS does not name the folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Fill a folder once for all workers, or for all runs that share NIGHTSCHOOL_FIXTURES."""
    shared = tmp_path_factory.getbasetemp()
    if kept := os.environ.get("NIGHTSCHOOL_FIXTURES"):
        shared = Path(kept).resolve()
    elif "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent

    def folder(name, fill):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.done").exists():
                shutil.rmtree(shared / name, ignore_errors=True)
                fill(shared / name)
                (shared / f"{name}.done").touch()
        return shared / name

    return folder


@pytest.fixture(scope="session")
def smoke(made_once):
    """A new workspace from the smoke recipe. Copy it before changing it."""
    from nightschool.flows.commands.init import init

    return made_once("smoke", lambda folder: init(folder, "smoke"))


@pytest.fixture(scope="session")
def tiny(smoke):
    """The smoke recipe's base model, which is right about half the time."""
    from nightschool.models.checkpoint import Checkpoint

    return Checkpoint(str(smoke / "models/base"), None, "base")


@pytest.fixture(scope="session")
def tiny_teacher(smoke):
    from nightschool.models.checkpoint import Checkpoint

    return Checkpoint(str(smoke / "models/teacher"), None, "teacher")


@pytest.fixture(scope="session")
def chat(tiny):
    from nightschool.models.chat.chat_template import ChatFormat

    return ChatFormat.load(tiny, system="")


@pytest.fixture
def graders(tmp_path):
    """The graders of a workspace at `tmp_path`."""
    from nightschool.config.runtime import RuntimeSettings
    from nightschool.core.workspace import Workspace
    from nightschool.rollouts.judge_model import open_graders

    with open_graders(Workspace(tmp_path), RuntimeSettings(device="cpu")) as graders:
        yield graders


@pytest.fixture(scope="session")
def trajectory():
    """Makes a trajectory of one turn, with `length` tokens."""
    from nightschool.types.problem import Problem
    from nightschool.types.sampling import Sample
    from nightschool.types.trajectory import Trajectory, Turn

    def trajectory(text, length, finish="stop"):
        return Trajectory(
            Problem("?", "1"), (1,), (Turn(Sample((0,) * length, text, finish)),), text
        )

    return trajectory


@pytest.fixture(scope="session")
def sandbox():
    from nightschool.core.errors import InputError
    from nightschool.grading.sandbox.run import require_sandbox

    try:
        require_sandbox()
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def s3_endpoint():
    """The store at NIGHTSCHOOL_S3_ENDPOINT, or else moto's server."""
    if address := os.environ.get("NIGHTSCHOOL_S3_ENDPOINT"):
        yield address
        return
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", s3_endpoint)
    bucket = boto3.resource("s3").create_bucket(Bucket=f"tests-{uuid.uuid4().hex}")
    yield bucket
    bucket.objects.delete()
    bucket.delete()


@pytest.fixture(params=["folder", "s3"])
def store_address(request):
    if request.param == "folder":
        return "my releases"
    return f"s3://{request.getfixturevalue('bucket').name}/my/releases"


@pytest.fixture(params=["flip", "truncate", "delete"])
def damage(request):
    """Damages a file in place, at a spot seeded by the test's name. Its mtime stays as it was."""
    seeded = random.Random(request.node.name)

    def damage(file):
        if request.param == "delete":
            file.unlink()
            return
        content, before = bytearray(file.read_bytes()), file.stat()
        spot = seeded.randrange(len(content))
        if request.param == "flip":
            content[spot] ^= 1 << seeded.randrange(8)
        else:
            del content[spot:]
        file.chmod(0o644)
        file.write_bytes(content)
        file.chmod(before.st_mode)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    return damage


class ScriptedServer(ThreadingHTTPServer):
    """`script` takes each `Exchange`, and answers it or not."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = Exchange.complete
        self.exchanges = []
        self.lock = threading.Lock()


class Exchange(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.question = self.body["messages"][-1]["content"]
        with self.server.lock:
            self.number = len(self.server.exchanges)
            self.server.exchanges.append(self)
        with suppress(ConnectionError):
            self.server.script(self)

    def complete(self, content=None, finish="stop", **changes):
        """One choice, whatever `n` says. By default its text tells the question and the seed."""
        message = {"content": content or f"{self.question}/{self.body.get('seed')}"}
        choice = {"message": changes.pop("message", message), "finish_reason": finish}
        usage = {"prompt_tokens": 10, "completion_tokens": 20}
        self.answer(200, json.dumps({"choices": [choice], "usage": usage} | changes))

    def answer(self, status, text="", headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": len(text.encode())} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def hang(self):
        """Until the client hangs up."""
        self.rfile.read(1)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("nightschool.engines.openai.limits.FIRST_PAUSE_SECONDS", 0.002)
    with ScriptedServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
