"""The model that a finished run proposes for release, and the key of the gate's decision on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pyarrow.parquet import read_metadata

from nightschool.config.settings import Settings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.errors import InputError
from nightschool.core.hashing import FileHashes, digest
from nightschool.core.records import read_manifest
from nightschool.core.stages import ANSWERS_DEV, STAGES, lineage
from nightschool.core.workspace import GGUF, Workspace
from nightschool.data.tables import read_rows
from nightschool.models.checkpoint import Checkpoint, stage_checkpoint
from nightschool.pins.inputs import tool_inputs
from nightschool.pins.legacy import has_legacy_pins
from nightschool.pins.parts import parts_used
from nightschool.release.registry.ledger import identity


@dataclass(frozen=True)
class Candidate:
    workspace: Workspace
    settings: Settings
    params: bytes
    """params.yaml as it was when the run began."""

    @cached_property
    def stage(self) -> str:
        """The stage that made the model. Those after it may have passed it on."""
        return released_stage(self.settings)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return stage_checkpoint(self.workspace, self.stage)

    @cached_property
    def base(self) -> Checkpoint:
        return stage_checkpoint(self.workspace, "base")

    @property
    def has_scorer(self) -> bool:
        """Whether the run's scorer would be released with the model."""
        return self.settings.scorer.enabled and self.settings.release.scorer

    @cached_property
    def identity(self) -> str:
        """A hash of the weights, system prompt and tools, which together are what a user gets."""
        prompt = self.settings.prompt
        tools = prompt.tools.model_dump() if prompt.tools else None
        return identity(self.checkpoint.content, prompt.system, tools)

    @cached_property
    def gguf(self) -> str | None:
        """The SHA-256 of the GGUF file that would be released with the weights, if there is one."""
        file = Path(self.checkpoint.location, GGUF)
        return FileHashes(self.workspace.state)(file) if file.is_file() else None

    @cached_property
    def case(self) -> str:
        """A hash of all that the gate's decision depends on: the model, problems and rules."""
        return digest(self.case_of_weights, self.gguf)[:32] if self.gguf else self.case_of_weights

    @cached_property
    def case_of_weights(self) -> str:
        """`case` without the GGUF file, which is the key of decisions that did not consider it."""
        settings = self.settings
        seed = settings.seed if settings.evaluate.temperature else None
        decoding = settings.evaluate.model_dump(include=set(Decoding.model_fields))
        rules = settings.release.gate.model_dump(), decoding, seed
        tools = settings.prompt.tools
        inputs: list[object] = []
        if tools:
            as_legacy = has_legacy_pins(self.workspace)
            inputs.append(tool_inputs(self.workspace, tools, called=True, as_legacy=as_legacy))
        evaluate = settings.evaluate.model_copy(update={"baselines": []})
        stage = replace(STAGES["evaluate@base"], grades=("gate",))
        parts = parts_used(stage, settings.model_copy(update={"evaluate": evaluate}))
        versions = {
            name: part.version - part.changes.count(ANSWERS_DEV) for name, part in parts.items()
        }
        # A part's version enters the hash only once it has been raised, so that decisions stored
        # before parts had versions keep their keys.
        if raised := {name: version for name, version in versions.items() if version > 1}:
            inputs.append(raised)
        return digest(self.identity, read_rows(self.workspace.split("gate")), rules, *inputs)[:32]

    @cached_property
    def data(self) -> dict[str, Any]:
        """The hash of each source, and the size of each split."""
        splits = ("train", "dev", "gate", "test")
        return {
            "sources": read_manifest(self.workspace.artifacts("ingest"))["pin"]["inputs"],
            "problems": {s: read_metadata(self.workspace.split(s)).num_rows for s in splits},
        }

    def description(self) -> dict[str, Any]:
        gate = self.settings.release.gate.model_dump()
        model = {"model": self.identity, "gguf": self.gguf, "stage": self.stage}
        return model | {"gate": gate, "data": self.data}


def released_stage(settings: Settings) -> str:
    stages = lineage(settings.release.model)
    enabled = [stage for stage in stages if settings.enabled(stage)]
    if not set(enabled) - {"merge"}:
        raise InputError(
            f"No stage up to {settings.release.model} changes the base model, so there is "
            "nothing to release. Enable one, or change release.model."
        )
    return enabled[-1]


def check_gate_split(workspace: Workspace) -> None:
    if not read_metadata(workspace.split("gate")).num_rows:
        raise InputError(
            "The gate split is empty, so no model could be judged. Raise curate.splits.gate, or "
            "add a source with `role: gate`. About 500 problems show a gain of 5 to 7 points."
        )
