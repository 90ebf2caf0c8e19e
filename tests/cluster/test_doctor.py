import socket

import pytest

from nightschool.config.settings import read_settings
from nightschool.core.errors import InputError, UnreachableError
from nightschool.core.workspace import Workspace
from nightschool.flows.checks.cluster import check_cluster
from nightschool.flows.checks.machine import quick_checks

pytestmark = pytest.mark.xdist_group("cluster-doctor")


@pytest.fixture
def check(workspace, on_cluster):
    def check(**cluster):
        settings = read_settings(workspace / "params.yaml")
        runtime = on_cluster(**cluster)
        return check_cluster(Workspace(workspace), settings.model_copy(update={"runtime": runtime}))

    return check


def test_a_run_stops_before_any_stage_if_the_head_is_down(workspace):
    settings = read_settings(workspace / "params.yaml")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = {"ray_address": f"127.0.0.1:{closed.getsockname()[1]}"}
        down = settings.model_copy(update={"runtime": settings.runtime.model_copy(update=address)})
        with pytest.raises(UnreachableError):
            quick_checks(Workspace(workspace), down, ["ingest", "sft"])


@pytest.mark.acceptance
def test_doctor_lists_each_node_and_the_workers(cluster, nightschool):
    nightschool("set", f"runtime.ray_address={cluster.address}")
    printed = nightschool("doctor")
    assert printed.count("127.0.0.1: 1 CPU, 0 GPU, ray ") == 2
    assert "Sampling with 2 x torch, each on 1 core of " in printed
    nightschool("set", "runtime.training.processes=2")
    assert "There is room for 2 processes" in nightschool("doctor")


@pytest.mark.acceptance
def test_the_store_is_tried_from_the_nodes_and_left_empty(check, bucket, tmp_path):
    store = f"s3://{bucket.name}/models"
    assert f"reads {store}." in check(store=store, cache=str(tmp_path / "node"))
    assert list((tmp_path / "node").rglob("probe-*"))
    assert not list(bucket.objects.all())


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("peft-0.1.dist-info/METADATA", "Name: peft\nVersion: 0.1", "peft is 0.1 there and"),
        ("sitecustomize.py", "import sys; sys.modules['nightschool'] = None", "cannot run Night"),
    ],
)
def test_a_node_with_other_software_is_named(file, text, message, check, cluster, tmp_path):
    theirs = tmp_path / "site" / file
    theirs.parent.mkdir(parents=True)
    theirs.write_text(text)
    site = {"PYTHONPATH": str(tmp_path / "site")}
    node = cluster.add_node(node_ip_address="127.0.0.1", env_vars=site)
    try:
        with pytest.raises(InputError, match=rf"The node 127\.0\.0\.1 .*{message}"):
            check()
    finally:
        cluster.remove_node(node)
