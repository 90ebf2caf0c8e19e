"""`doctor`'s check of a Ray cluster: what each node has, and whether it can read our files."""

import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

from nightschool.cluster.nodes import Node, on_each_node, survey
from nightschool.cluster.placement import lay_out
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import Settings
from nightschool.core.workspace import Workspace
from nightschool.engines.ray.model_transfer import share, share_model, store_of
from nightschool.models.checkpoint import Checkpoint, named_checkpoint
from nightschool.models.device import choose_device

from .doubt import DoubtError


def check_cluster(workspace: Workspace, settings: Settings) -> str | None:
    runtime = settings.runtime
    if not runtime.ray_address:
        return None
    nodes = survey(runtime)
    layout = lay_out(nodes, runtime)
    _check_sharing(workspace, runtime)
    for model in _named_models(workspace, settings):
        if model.revision:
            on_each_node(runtime, model.config)
        elif not store_of(runtime):  # It may be on another file system than the workspace.
            on_each_node(runtime, share_model(model, runtime).fetch)
    reach = f"Every node has this machine's versions, and reads {store_of(runtime) or 'its files'}."
    work = f"Sampling with {layout.workers} x {layout.engine}, each on {layout.machine}."
    found = "\n".join([*map(_described, nodes), reach, work])
    if layout.gpus and runtime.training.processes == 1 and choose_device(runtime).type == "cpu":
        raise DoubtError(
            f"{found}\nTraining would run on this machine's CPU. To use the cluster's GPUs, set "
            "runtime.training.processes to 2 or more."
        )
    return found


def _check_sharing(workspace: Workspace, runtime: RuntimeSettings) -> None:
    with TemporaryDirectory(dir=workspace.scratch()) as folder:
        Path(folder, f"probe-{uuid.uuid4().hex}").write_text("probe")
        shared = share(Path(folder), runtime)
        try:
            on_each_node(runtime, shared.fetch)
        finally:
            shared.withdraw()


def _named_models(workspace: Workspace, settings: Settings) -> set[Checkpoint]:
    names = [
        settings.model.name,
        settings.synthesize.enabled and settings.synthesize.teacher,
        settings.distill.enabled and settings.distill.student,
    ]
    return {named_checkpoint(workspace, name) for name in names if isinstance(name, str)}


def _described(node: Node) -> str:
    shown = [name for name in ("ray", "torch", "transformers", "vllm") if name in node.versions]
    versions = ", ".join(f"{name} {node.versions[name]}" for name in shown)
    return f"{node.address}: {node.cores} CPU, {node.gpus} GPU, {versions}."
