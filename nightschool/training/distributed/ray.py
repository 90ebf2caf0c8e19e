"""Ranks on the nodes of a cluster, placed and joined by Ray Train."""

import os
import threading
from collections.abc import Generator
from concurrent.futures import Future, wait
from pathlib import Path
from tempfile import TemporaryDirectory

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nightschool.cluster.connection import check_head
from nightschool.cluster.nodes import on_each_node, survey
from nightschool.cluster.placement import Layout, lay_out
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError, TransientError
from nightschool.core.workspace import Workspace
from nightschool.training.distributed.worker import GRACE_SECONDS, Job, lost, run_rank

_PASSED_ON = ("DVC_ROOT", "TENSORBOARD_LOGGING_DIR", "TQDM_DISABLE")
"""The environment variables that ranks inherit from the stage. Others come from their nodes."""


def cluster_ranks(job: Job) -> Generator[bytes]:
    """Start the ranks, and yield their messages until all exit. One's failure ends them all."""
    runtime, layout = job.runtime, _layout(job.runtime)
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    with TemporaryDirectory(dir=job.workspace.scratch(), ignore_cleanup_errors=True) as folder:
        messages = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
        fitted = _in_the_background(_trainer(job, layout, messages, Path(folder)))
        try:
            while True:
                over = bool(wait([fitted], timeout=0.5).done)
                check_head(runtime)
                yield from messages.get_nowait_batch(messages.size())
                if over:
                    break
        except GeneratorExit:
            wait([fitted], timeout=GRACE_SECONDS)
            raise
    if failure := fitted.exception():
        raise _explained(failure, runtime) from failure


def check_nodes(workspace: Workspace, runtime: RuntimeSettings) -> None:
    _layout(runtime)
    with TemporaryDirectory(dir=workspace.scratch()) as probe:
        if not all(on_each_node(runtime, Path(probe).is_dir)):
            raise InputError(
                f"Not every node of the cluster sees {workspace.root}, where training keeps its "
                "checkpoints and its model. Mount it at the same path on all of them, or set "
                "runtime.training.processes=1."
            )


def _layout(runtime: RuntimeSettings) -> Layout:
    """The ranks' resources. Each gets what a sampling worker with the PyTorch engine would."""
    processes = runtime.training.processes
    cluster = runtime.cluster.model_copy(update={"workers": processes})
    as_ranks = runtime.model_copy(update={"engine": "torch", "cluster": cluster})
    layout = lay_out(survey(runtime), as_ranks)
    if layout.workers < processes:
        raise InputError(
            f"runtime.training.processes is {processes}, each needs {layout.threads} CPU and "
            f"{layout.gpus} GPU, and the cluster has room for {layout.workers}. Lower it."
        )
    return layout


def _trainer(job: Job, layout: Layout, messages: Queue, folder: Path) -> TorchTrainer:
    def rank() -> None:
        if not run_rank(job, messages.put, join=lambda: None):
            raise RuntimeError("This rank has failed, and has told the stage why.")

    os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(job.runtime.cluster.timeout)
    return TorchTrainer(
        rank,
        torch_config=TorchConfig(timeout_s=round(60 * job.runtime.training.timeout_minutes)),
        scaling_config=ScalingConfig(
            num_workers=layout.workers,
            use_gpu=bool(layout.gpus),
            resources_per_worker={"CPU": layout.threads, "GPU": layout.gpus},
        ),
        run_config=RunConfig(
            name=folder.name,
            storage_path=str(folder),
            # With its own retries, Ray would wait for resources for ever. The nightly flow does the
            # retrying.
            failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
            worker_runtime_env={
                "env_vars": {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
            },
        ),
    )


def _in_the_background(trainer: TorchTrainer) -> Future[None]:
    """Run the trainer on a daemon thread. Ray ends the ranks when this process ends."""
    fitted: Future[None] = Future()

    def fit() -> None:
        try:
            trainer.fit()
        except Exception as error:
            fitted.set_exception(error)
        else:
            fitted.set_result(None)

    threading.Thread(target=fit, daemon=True).start()
    return fitted


def _explained(failure: BaseException, runtime: RuntimeSettings) -> TransientError:
    if "startup timed out" in str(failure):
        return TransientError(
            f"The Ray cluster had no room for {runtime.training.processes} training processes "
            f"within {runtime.cluster.timeout:g} s. See what holds it with `ray status`, or raise "
            "runtime.cluster.timeout."
        )
    return lost(
        "A training process or its node was lost, as happens when memory runs out, and on GPUs "
        "after a wait longer than runtime.training.timeout_minutes"
    )
