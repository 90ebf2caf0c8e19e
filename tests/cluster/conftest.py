"""A real Ray cluster, all of it on loopback."""

import os
import secrets
import shutil
import subprocess
import sysconfig
import tempfile
from contextlib import contextmanager

import pytest

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.telemetry import NO_TELEMETRY
from nightschool.types.sampling import Request, Sampling

# Ray reads these once. With a token given, it writes none into the user's home.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_TOKEN=secrets.token_hex(16))
os.environ.pop("RAY_ADDRESS", None)


@pytest.fixture(scope="session")
def start_cluster(s3_endpoint):
    """A context manager for a cluster with a node for each dict of options to `add_node`."""

    @contextmanager
    def start(*nodes):
        import ray
        from ray.cluster_utils import Cluster

        from nightschool.cluster.confinement import confined_head

        # The paths of Ray's sockets would be too long under pytest's folder.
        with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
            ray.shutdown()
            cluster = Cluster()
            try:
                with confined_head(), pytest.MonkeyPatch.context() as patch:
                    patch.setenv("RAY_TMPDIR", folder)
                    patch.setenv("AWS_ENDPOINT_URL_S3", s3_endpoint)
                    patch.setenv("HF_HUB_OFFLINE", "1")
                    for options in nodes:
                        cluster.add_node(node_ip_address="127.0.0.1", no_monitor=True, **options)
                yield cluster
            finally:
                ray.shutdown()
                cluster.shutdown()

    return start


@pytest.fixture(scope="module")
def cluster(start_cluster):
    """Two nodes of one core each. Give its tests an `xdist_group`, so that it starts once."""
    with start_cluster({"num_cpus": 1}, {"num_cpus": 1}) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def on_cluster(cluster):
    """Runtime settings that name it, with these under `cluster`."""

    def runtime(batch_size=64, **settings):
        named = {"ray_address": cluster.address, "batch_size": batch_size, "cluster": settings}
        return RuntimeSettings.model_validate(named | {"engine": "torch"})

    return runtime


@pytest.fixture(scope="session")
def asked(chat):
    return [Request(chat.prompt(f"{a} + 2 + 7"), index) for a in range(10) for index in range(6)]


@pytest.fixture(scope="session")
def alone(tiny, chat):
    """The engine of a single process."""
    from nightschool.engines.choose_engine import start_engine

    return start_engine(tiny, chat, RuntimeSettings(engine="torch"))


@pytest.fixture(scope="session")
def until_loaded(asked):
    def until_loaded(pool):
        import ray

        while busy := [worker.call for worker in pool.workers if not worker.idle]:
            ray.get(busy, timeout=240)
            list(pool.generate(asked[:1], Sampling(1, 0.0)))
        return pool

    return until_loaded


@pytest.fixture
def workspace(smoke, tmp_path):
    return shutil.copytree(smoke, tmp_path / "a workspace")


@pytest.fixture
def nightschool(workspace, tmp_path):
    """Run a command in `workspace`, and give what it printed."""

    def nightschool(*arguments, status=0):
        theirs = ("PREFECT_", "NIGHTSCHOOL_WEBHOOK")  # A test must reach no server of the user's.
        variables = {k: v for k, v in os.environ.items() if not k.startswith(theirs)} | {
            **NO_TELEMETRY,
            "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
            "PREFECT_HOME": str(tmp_path / "prefect"),
            "HF_HUB_OFFLINE": "1",
            "COLUMNS": "400",
        }
        command = ["nightschool", *arguments]
        done = subprocess.run(command, cwd=workspace, env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout

    return nightschool
