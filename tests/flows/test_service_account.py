"""Nights as systemd runs them: not as root, with no login shell, and behind a proxy."""

import json
import os
import pwd
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

ASK_EACH_CLIENT = """
import sys, urllib.request
from nightschool.core.telemetry import disable_telemetry
disable_telemetry()
import httpx, requests
for url in sys.argv[1:]:
    httpx.post(url, json="httpx")
    requests.post(url, json="requests")
    urllib.request.urlopen(url, b'"urllib"')
"""


class Recorder(StreamRequestHandler):
    """A proxy that notes the start of each request, and passes nothing on."""

    def handle(self):
        self.server.requests.append(self.request.recv(200))
        self.wfile.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")


@pytest.fixture
def proxy():
    with ThreadingTCPServer(("127.0.0.1", 0), Recorder) as server:
        address = "{}:{}".format(*server.server_address)
        variables = dict.fromkeys(("http_proxy", "https_proxy"), f"http://{address}")
        variables |= {"all_proxy": f"socks5://{address}", "no_proxy": "intranet.invalid"}
        server.variables = variables | {name.upper(): value for name, value in variables.items()}
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_no_client_asks_the_proxy_for_loopback(empty, proxy, webhook):
    empty.environment |= proxy.variables
    by_name = webhook.url.replace("127.0.0.1", "localhost")
    empty(sys.executable, "-c", ASK_EACH_CLIENT, webhook.url, by_name)
    assert (webhook.messages, proxy.requests) == (["httpx", "requests", "urllib"] * 2, [])


def can_read(shell, path):
    return subprocess.run(["test", "-r", path], **shell.account).returncode == 0


def copy_of_python(folder):
    """An environment with our libraries, for an interpreter that lies in root's home."""
    skipped = shutil.ignore_patterns("site-packages", "test", "*.a", "*.opt-?.pyc")
    base = shutil.copytree(sys.base_prefix, folder / "python", symlinks=True, ignore=skipped)
    subprocess.run([base / "bin/python3", "-m", "venv", "--without-pip", folder / "v"], check=True)
    (packages,) = folder.glob("v/lib/*/site-packages")
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    for name in ("nightschool", "nightschool-stage"):
        script = Path(shutil.copy(Path(sysconfig.get_path("scripts"), name), folder / "v/bin"))
        script.write_text(f"#!{folder}/v/bin/python\n{script.read_text()}")
    return folder / "v/bin/python", base / "lib"


@pytest.fixture
def service(empty, smoke, proxy, webhook):
    """A new smoke workspace, in the home of an account that cannot log in."""
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users.
        home = Path(name).resolve()
        home.chmod(0o755)
        empty.root = shutil.copytree(smoke, home / "nights")
        empty.own_copy_of_nightschool()
        (home / "tmp").mkdir()
        (home / "tmp/runner_storage").mkdir(0o555)  # As after another user has served a flow.
        del empty.environment["PREFECT_HOME"]
        empty.environment |= proxy.variables | {
            "SHELL": "/usr/sbin/nologin",
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "NIGHTSCHOOL_WEBHOOK_URL": webhook.url,
        }
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            empty.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            empty.environment |= {"USER": "nobody", "LOGNAME": "nobody"}
            if not can_read(empty, sysconfig.get_path("purelib")):
                pytest.skip("the installed libraries are closed to other users")
            if not can_read(empty, sys.base_prefix):
                python, libraries = copy_of_python(home)
                empty.environment["PATH"] = f"{python.parent}{os.pathsep}{os.defpath}"
                empty.environment["LD_LIBRARY_PATH"] = str(libraries)
            subprocess.run(["chown", "-hR", str(nobody.pw_uid), home], check=True)
        yield empty


@pytest.mark.acceptance
def test_a_whole_night_and_then_a_scheduled_one(service, proxy, webhook):
    assert service.night()["decision"] == "promoted"
    assert (service.root / "releases/champion.json").stat().st_uid != 0
    assert len(json.loads(service("nightschool", "releases", "--json").stdout)["releases"]) == 1

    service.forget("report")
    service.set("nightly.port=0", "nightly.cron='* * * * *'")
    served = service.start("nightschool", "nightly")
    try:
        service.wait_until(lambda: len(webhook.messages) > 1 or served.poll() is not None)
    finally:
        served.terminate()
        stderr = served.communicate()[1]
    assert [each["decision"] for each in webhook.messages[:2]] == ["promoted", "unchanged"], stderr
    assert (service.root / "reports/report.html").exists()
    assert proxy.requests == []
    service.wait_until(lambda: not service.processes())


@pytest.mark.slow
def test_a_stage_runs_under_prefect(new, proxy):
    new.environment |= proxy.variables | {"SHELL": "/usr/sbin/nologin"}
    new.append("dvc.yaml", "  mine: {cmd: echo 1 > mine.txt, outs: [mine.txt]}\n")
    assert (new.run("mine")["ran"], proxy.requests) == (["mine"], [])
