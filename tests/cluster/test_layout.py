import pytest

from nightschool.cluster.nodes import Node
from nightschool.cluster.placement import lay_out
from nightschool.cluster.versions import CODE, check_versions, installed
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError


def node(cores, gpus=0, vllm=False, name="H100"):
    return Node("10.0.0.1", cores, gpus, name, "EPYC", {"vllm": "1"} if vllm else {})


HEAD, EIGHT, SIX = node(4), node(64, 8, vllm=True), node(64, 6, vllm=True)


@pytest.mark.parametrize(
    ("nodes", "asked", "expected"),
    [
        ([HEAD, EIGHT, SIX], {}, ("vllm", "cuda", 14, 1, 1)),
        ([EIGHT, SIX, SIX], {"vllm": {"tensor_parallel": 4}}, ("vllm", "cuda", 4, 4, 4)),
        ([EIGHT], {"engine": "torch", "vllm": {"tensor_parallel": 4}}, ("torch", "cuda", 8, 1, 1)),
        ([EIGHT, node(64, 8)], {}, ("torch", "cuda", 16, 1, 1)),
        ([EIGHT], {"cluster": {"workers": 3}}, ("vllm", "cuda", 3, 1, 1)),
        ([EIGHT], {"cluster": {"threads": 16}}, ("vllm", "cuda", 4, 1, 16)),
        ([EIGHT, SIX], {"device": "cpu"}, ("torch", "cpu", 2, 0, 64)),
        ([node(8), node(6)], {"cluster": {"workers": 4}}, ("torch", "cpu", 4, 0, 3)),
        ([node(8), node(6)], {"cluster": {"threads": 2}}, ("torch", "cpu", 7, 0, 2)),
        ([node(2)], {"cluster": {"workers": 5}}, ("torch", "cpu", 2, 0, 1)),
    ],
)
def test_the_nodes_decide_the_engine_and_the_workers(nodes, asked, expected):
    found = lay_out(nodes, RuntimeSettings.model_validate(asked))
    assert (found.engine, found.device, found.workers, found.gpus, found.threads) == expected


def test_the_machine_is_what_one_worker_has():
    layout = lay_out([HEAD, EIGHT, node(8, 1, name="L4")], RuntimeSettings())
    assert layout.machine == "1 H100 with 1 core of EPYC or 1 L4 with 1 core of EPYC"


@pytest.mark.parametrize(
    ("nodes", "asked", "message"),
    [
        ([HEAD], {"device": "cuda"}, "needs 1 CPU and 1 GPU"),
        ([SIX, SIX], {"vllm": {"tensor_parallel": 8}}, "needs 8 CPU and 8 GPU"),
        ([HEAD], {"cluster": {"threads": 5}}, "needs 5 CPU and 0 GPU"),
        ([EIGHT, node(8, 1)], {"engine": "vllm"}, "not installed on the node 10.0.0.1"),
    ],
)
def test_what_no_node_can_give_is_refused(nodes, asked, message):
    with pytest.raises(InputError, match=message):
        lay_out(nodes, RuntimeSettings.model_validate(asked))


def test_a_node_may_differ_in_vllm_and_in_nothing_else():
    check_versions("a", installed() | {"vllm": "0.1"})
    theirs = {name: version for name, version in installed().items() if name != "trl"}
    with pytest.raises(InputError, match=r"code is old there.*torch is 1 there.*trl is missing"):
        check_versions("a", theirs | {"torch": "1", CODE: "old"})
