"""The cluster's machines: what each has, and running a function on each."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from nightschool.cluster.connection import check_head, connect
from nightschool.cluster.versions import Versions, check_versions, installed
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError, NightschoolError, UnreachableError
from nightschool.core.host import processor

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    address: str
    cores: int
    gpus: int
    gpu_name: str
    processor: str
    versions: Versions


_surveyed: dict[str, Node] = {}


def survey(runtime: RuntimeSettings) -> list[Node]:
    """Describe the nodes with CPUs or GPUs. Raises if one's software differs from ours."""
    members = _members(runtime)
    if new := [member for member in members if member["NodeID"] not in _surveyed]:
        for member, found in zip(new, _ask(new, runtime, _look_around), strict=True):
            cores, gpus = (int(member["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
            gpu_name = member["Labels"].get("ray.io/accelerator-type", "GPU")
            node = Node(member["NodeManagerAddress"], cores, gpus, gpu_name, *found)
            check_versions(node.address, node.versions)
            _surveyed[member["NodeID"]] = node
    return [_surveyed[member["NodeID"]] for member in members]


def on_each_node(runtime: RuntimeSettings, function: Callable[[], T]) -> list[T]:
    """Run `function` on every node. It must finish within `runtime.cluster.timeout`."""
    return _ask(_members(runtime), runtime, function)


def cause_of(error: Exception) -> str:
    """A one-line summary of a Ray error, which may wrap another process's error."""
    cause = getattr(error, "cause", None)
    lines = str(cause or error).strip().splitlines() or [""]
    return f"{type(cause or error).__name__}: {lines[-1 if cause else 0].rstrip('.')}"


def _members(runtime: RuntimeSettings) -> list[dict[str, Any]]:
    connect(runtime)
    import ray

    check_head(runtime)
    members = [n for n in ray.nodes() if n["Alive"] and n["Resources"].keys() & {"CPU", "GPU"}]
    if not members:
        raise UnreachableError(
            f"No node of the Ray cluster at {runtime.ray_address} offers a core or a GPU. "
            "Start its worker nodes."
        )
    return members


def _ask(
    members: list[dict[str, Any]], runtime: RuntimeSettings, function: Callable[[], T]
) -> list[T]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_retries=0)(_call)
    places = [NodeAffinitySchedulingStrategy(member["NodeID"], soft=False) for member in members]
    calls = [task.options(scheduling_strategy=place).remote(function) for place in places]
    deadline = time.monotonic() + runtime.cluster.timeout
    answers = []
    for member, call in zip(members, calls, strict=True):
        node = f"The node {member['NodeManagerAddress']}"
        try:
            answers.append(ray.get(call, timeout=max(0.1, deadline - time.monotonic())))
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, NightschoolError):
                raise error.cause from None
            raise InputError(
                f"{node} cannot run Nightschool ({cause_of(error)}). Install the same version in "
                "the environment from which Ray was started there."
            ) from error
        except ray.exceptions.RayError as error:
            raise UnreachableError(
                f"{node} gave no answer within runtime.cluster.timeout ({cause_of(error)}). "
                "Restart Ray on it, or take it out of the cluster."
            ) from error
    return answers


def _call(function: Callable[[], T]) -> T:
    return function()


def _look_around() -> tuple[str, Versions]:
    return processor(), installed()
