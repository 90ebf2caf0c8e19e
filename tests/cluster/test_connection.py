import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from nightschool.cluster.connection import check_address, connect
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError, UnreachableError
from nightschool.flows.guardian import end, is_alive

OPENING = """
import sys
from nightschool.cluster.connection import connect
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import NightschoolError
"""


def at(address):
    return RuntimeSettings.model_validate({"ray_address": address, "cluster": {"timeout": 0.2}})


@contextmanager
def python(script):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", OPENING + script], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("attempt", [connect, check_address])
@pytest.mark.parametrize(("listens", "cause"), [(False, "refused"), (True, "silent for 0.2 s")])
def test_a_head_that_is_closed_or_silent_is_an_error(attempt, listens, cause):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        with pytest.raises(UnreachableError, match=rf"{cause}.*runtime\.ray_address"):
            attempt(at(f"127.0.0.1:{port.getsockname()[1]}"))


@pytest.mark.parametrize("address", ["auto", "ray://127.0.0.1:10001", ":6379", "127.0.0.1:99999"])
def test_an_address_is_local_or_a_host_and_a_port(address):
    with pytest.raises(InputError, match="host and port"):
        check_address(at(address))


def test_an_address_without_ray_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match="`ray` extra"):
        connect(at("local"))


def test_the_modules_that_one_machine_uses_do_not_import_ray():
    imports = "import nightschool.flows.checks.cluster, nightschool.flows.checks.machine\n"
    with python(f"{imports}print('ray' in sys.modules)") as process:
        assert process.stdout.read() == "False\n"


@pytest.mark.slow
def test_a_port_that_answers_and_is_not_ray_ends_the_process_with_an_error(s3_endpoint):
    runtime = {"ray_address": s3_endpoint.removeprefix("http://"), "cluster": {"timeout": 2}}
    script = f"""
try:
    connect(RuntimeSettings.model_validate({runtime}))
except NightschoolError as error:
    print(error)
"""
    with python(script) as process:
        assert process.wait(60) == 0
        assert "ray start --address" in process.stdout.read()


@pytest.mark.slow
def test_a_local_ray_stays_on_loopback_and_dies_with_its_process():
    script = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor() as passing:
    passing.submit(connect, RuntimeSettings(ray_address="local")).result()
import ray
print(ray.get(ray.remote(ray.util.get_node_ip_address).remote()))
input()
"""
    with python(script) as process:
        assert process.stdout.readline() == "127.0.0.1\n"
        children = psutil.Process(process.pid).children(recursive=True)
        commands = [" ".join(child.cmdline()) for child in children]
        assert any("raylet" in command for command in commands)
        assert not any("dashboard/dashboard.py" in command for command in commands)
        sockets = [each for child in children for each in child.net_connections()]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
        # Ray's agents hold no device, and spend a minute trying to report the kill.
        agents = [child for child in children if child.cmdline()[0].strip().endswith("Agent")]
        process.kill()
        deadline = time.monotonic() + 60
        while any(map(is_alive, set(children) - set(agents))):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        end(agents)
