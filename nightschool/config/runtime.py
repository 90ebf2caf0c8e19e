"""The `runtime` section: devices, engines, batch sizes and clusters."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from nightschool.config.base import Section
from nightschool.config.endpoint import EndpointSettings


class ClusterSettings(Section):
    workers: PositiveInt | None = None
    """The most Ray workers that sample. With `null`, there is one for each GPU or tensor-parallel
    group of GPUs, and on CPUs as many as fit."""
    threads: PositiveInt | None = None
    """The CPU cores of each Ray worker. With `null`, a worker has one for each of its GPUs. On
    CPUs, the cores are then divided among `workers`, or else among as many workers as there are
    nodes."""
    store: Annotated[str, StringConstraints(pattern=r"^s3://[^\s/]+\S*$")] | None = None
    """An `s3://bucket/prefix` through which models reach the sampling workers. With `null`, every
    node must see the workspace at the same path. `ray_address: local` ignores it."""
    cache: Annotated[str, StringConstraints(pattern=r"^[~/]")] = "~/.cache/nightschool"
    """The folder in which each node keeps the models that it has fetched from `store`."""
    timeout: PositiveFloat = 60.0
    """The seconds to wait for the cluster to answer, and for it to find room for a first worker."""
    worker_timeout: PositiveFloat = 1800.0
    """The seconds that a worker may take to load its model or to finish another sample, before it
    is replaced."""
    retries: NonNegativeInt = 3
    """How many more times a batch, or the loading of a model, is tried after a worker is lost."""


class ParallelSettings(Section):
    processes: PositiveInt = 1
    """The number of training processes over all nodes. On GPUs, each takes one. With 1, a stage
    trains in its own process, even if there is a cluster."""
    sharding: Literal["ddp", "fsdp"] = "ddp"
    """How the processes share the model. `ddp` gives each a whole copy. `fsdp` divides the weights,
    gradients and optimiser state among them. A stage with `lora` always uses `ddp`."""
    timeout_minutes: Annotated[float, Field(ge=0.1, le=7 * 24 * 60)] = 30.0
    """The longest that one training process waits for another. It must cover grading one RL step,
    and writing a checkpoint."""


class VllmSettings(Section):
    tensor_parallel: PositiveInt = 1
    """The number of GPUs that vLLM splits one model over, outside training."""
    memory: Annotated[float, Field(gt=0, le=1)] = 0.85
    """The share of each GPU's memory that vLLM takes, outside training."""
    rollout_memory: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """The share of the GPU's memory that vLLM takes while it samples for RL or on-policy
    distillation. It gives that back during the training passes."""
    judge_memory: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The share of the GPU's memory that vLLM takes for each local judge, on top of `memory` or
    `rollout_memory`."""
    server: Annotated[str, StringConstraints(pattern=r"^https?://\S*[^\s/]$")] | None = None
    """The URL of a `vllm serve` that draws RL's rollouts, with no final slash. With `null`, vLLM
    shares the trainer's GPU."""
    max_drift: PositiveFloat = 0.1
    """The largest mean gap between vLLM's log-probabilities and the policy's, in nats a token. A
    larger gap suggests that vLLM has stale weights, and stops training."""

    @field_validator("server")
    @classmethod
    def _holds_no_secret(cls, url: str | None) -> str | None:
        if url and set(url) & set("@?#"):
            raise ValueError("leave out any password or query: params.yaml is part of a release")
        return url


class RuntimeSettings(Section):
    """Where and how the work runs. None of it is pinned, so a change reruns no stage."""

    engine: Literal["auto", "torch", "vllm"] = "auto"
    """The engine that samples: `torch` is the embedded one, and `vllm` is vLLM. `auto` takes vLLM
    where it is installed and the device is `cuda`."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """The device that models run on. `auto` takes the first of `cuda`, `mps` and `cpu` that is
    present."""
    batch_size: PositiveInt = 64
    """The most samples that an engine generates at once. The embedded engine takes fewer where
    memory is short."""
    micro_batch_size: PositiveInt = 8
    """The most examples in one forward and backward pass of training. A pass has fewer where their
    tokens would not fit in memory. Gradients accumulate up to the stage's own batch size."""
    gradient_checkpointing: bool = False
    """Whether to save memory by recomputing activations, from the first step. If not, it is turned
    on when an example would not fit without it. See docs/memory.md."""
    checkpoint_minutes: NonNegativeFloat = 10.0
    """The minutes between training checkpoints. With 0, one is saved at every step."""
    report_to: list[str] = []
    """The experiment trackers that training logs to, by their names in transformers, such as
    `wandb`, `mlflow` or `tensorboard`. Install them yourself. TensorBoard's files go to
    `logs/tensorboard`."""
    vllm: VllmSettings = VllmSettings()
    """The settings of the vLLM engine, which the embedded engine ignores. See docs/vllm.md."""
    endpoint: EndpointSettings = EndpointSettings()
    """How to reach the OpenAI-compatible server of a served teacher or judge. See
    docs/endpoint.md."""
    ray_address: Annotated[str, StringConstraints(pattern=r"^\S+$")] | None = None
    """The Ray cluster to sample and train on, as `HOST:PORT`, or `local` to start Ray on this
    machine for sampling. With `null`, Ray is not used. See docs/scaling.md."""
    cluster: ClusterSettings = ClusterSettings()
    """The workers, storage and timeouts of the Ray cluster at `ray_address`."""
    training: ParallelSettings = ParallelSettings()
    """How many processes train, and how they share the model. See docs/distributed-training.md."""

    @model_validator(mode="after")
    def _one_trainer_for_a_server(self) -> Self:
        if self.vllm.server and self.training.processes > 1:
            raise ValueError(
                "vllm.server can serve only one training process. Remove it, so that each runs "
                "vLLM on its own GPU, or set training.processes=1"
            )
        return self
