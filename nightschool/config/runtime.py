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
    """The most that sample. By default one for each GPU or group of them, or else for each node."""
    threads: PositiveInt | None = None
    """The cores of each. By default one for each GPU, or else as many as there are to share."""
    store: Annotated[str, StringConstraints(pattern=r"^s3://[^\s/]+\S*$")] | None = None
    """Where models are put for the nodes. Without it, they must see the workspace's folder."""
    cache: Annotated[str, StringConstraints(pattern=r"^[~/]")] = "~/.cache/nightschool"
    """Where each node keeps what it has fetched from the store."""
    timeout: PositiveFloat = 60.0
    """Seconds for the cluster to answer, and to find room for a worker."""
    worker_timeout: PositiveFloat = 1800.0
    """Seconds for a worker to load its model, or to finish another sample."""
    retries: NonNegativeInt = 3
    """How often a lost worker's batch is tried again."""


class ParallelSettings(Section):
    processes: PositiveInt = 1
    """In all, over every node. On GPUs, each takes one."""
    sharding: Literal["ddp", "fsdp"] = "ddp"
    timeout_minutes: Annotated[float, Field(ge=0.1, le=7 * 24 * 60)] = 30.0
    """The longest that one process waits for another."""


class VllmSettings(Section):
    tensor_parallel: PositiveInt = 1
    memory: Annotated[float, Field(gt=0, le=1)] = 0.85
    rollout_memory: Annotated[float, Field(gt=0, lt=1)] = 0.3
    judge_memory: Annotated[float, Field(gt=0, lt=1)] = 0.1
    server: Annotated[str, StringConstraints(pattern=r"^https?://\S*[^\s/]$")] | None = None
    max_drift: PositiveFloat = 0.1

    @field_validator("server")
    @classmethod
    def _holds_no_secret(cls, url: str | None) -> str | None:
        if url and set(url) & set("@?#"):
            raise ValueError("leave out any password or query: params.yaml is part of a release")
        return url


class RuntimeSettings(Section):
    """How the work is done. Nothing here is pinned, so a change reruns nothing."""

    engine: Literal["auto", "torch", "vllm"] = "auto"
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    batch_size: PositiveInt = 64
    micro_batch_size: PositiveInt = 8
    gradient_checkpointing: bool = False
    checkpoint_minutes: NonNegativeFloat = 10.0
    report_to: list[str] = []
    vllm: VllmSettings = VllmSettings()
    endpoint: EndpointSettings = EndpointSettings()
    ray_address: Annotated[str, StringConstraints(pattern=r"^\S+$")] | None = None
    cluster: ClusterSettings = ClusterSettings()
    training: ParallelSettings = ParallelSettings()

    @model_validator(mode="after")
    def _one_trainer_for_a_server(self) -> Self:
        if self.vllm.server and self.training.processes > 1:
            raise ValueError(
                "vllm.server can serve only one training process. Remove it, so that each runs "
                "vLLM on its own GPU, or set training.processes=1"
            )
        return self
