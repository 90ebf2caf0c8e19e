"""Where things are in a workspace."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.images import ImageStore
from nightschool.core.stages import SCORER_READY, SELECT_HASH

IN_A_RUN = "NIGHTSCHOOL_IN_A_RUN"
"""Set for a stage that `run` starts. The run then prints its error and deletes its checkpoints."""

REHEARSING = "NIGHTSCHOOL_REHEARSING"
"""Set for a stage that `rehearse` starts."""

COMPLETE = "complete"
"""The file that marks a checkpoint as wholly written."""


@dataclass(frozen=True)
class Workspace:
    root: Path
    origin: Path | None = None
    """The original, if this is an experiment's copy, made by `sweep` or by `dvc exp run`."""
    is_rehearsal: bool = False
    """Whether outputs, logs and samples go to a folder of their own. The inputs are the same."""

    @classmethod
    def find(cls) -> Self:
        """The workspace that holds the current folder."""
        here = Path.cwd()
        for folder in (here, *here.parents):
            if (folder / "params.yaml").is_file() and (folder / "dvc.yaml").is_file():
                return cls(folder, _origin_of(folder))
        raise InputError(
            f"{here} is not in a workspace: it has no params.yaml and dvc.yaml. "
            "Change to one, or make one with `nightschool init`."
        )

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def models_lock(self) -> Path:
        return self.root / "models.lock"

    @property
    def outputs(self) -> Path:
        """The folder that holds artifacts/, reports/ and logs/."""
        return self.state / "rehearsal" if self.is_rehearsal else self.root

    @property
    def reports(self) -> Path:
        return self.outputs / "reports"

    @property
    def state(self) -> Path:
        """The folder of caches and locks, which are no stage's output."""
        return self.root / ".nightschool"

    @property
    def _own_state(self) -> Path:
        return self.outputs if self.is_rehearsal else self.state

    @property
    def _lasting_state(self) -> Path:
        """The state folder of the original workspace, which outlives an experiment's copy."""
        return Workspace(self.origin).state if self.origin else self._own_state

    def artifacts(self, stage: str) -> Path:
        """A stage's outputs. Those of `evaluate@sft` are in artifacts/evaluate/sft."""
        return self.outputs / "artifacts" / stage.replace("@", "/")

    def output(self, stage: str) -> Path:
        """The stage's folder of outputs, made if need be."""
        folder = self.artifacts(stage)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def split(self, name: str) -> Path:
        return self.artifacts("curate") / f"{name}.parquet"

    @property
    def traces(self) -> Path:
        return self.artifacts("synthesize") / "traces.parquet"

    @property
    def select_hash(self) -> Path:
        return self.outputs / "artifacts" / SELECT_HASH

    @property
    def scorer_ready(self) -> Path:
        return self.outputs / "artifacts" / SCORER_READY

    @property
    def samples(self) -> Path:
        return self._lasting_state / "samples"

    @property
    def ingested_images(self) -> ImageStore:
        return ImageStore(self.artifacts("ingest") / "images")

    @property
    def images(self) -> ImageStore:
        """The problems' images, with those that `ask` was given, and the embeddings of both."""
        vision = self.samples / "vision"
        return ImageStore(vision / "asked", self.ingested_images.folder, features=vision)

    def checkpoints(self, stage: str) -> Path:
        """The folder of a stage's training checkpoints.

        A stage deletes those made under other settings, so an experiment keeps its own apart.
        """
        params = self.params.read_text() if self.origin else None
        if self.origin and params != Workspace(self.origin).params.read_text():
            return self.experiments / digest(params)[:16] / stage
        return self._lasting_state / "checkpoints" / stage

    @property
    def experiments(self) -> Path:
        """The checkpoints of experiments that did not finish."""
        return self._lasting_state / "experiments"

    @property
    def sweeps(self) -> Path:
        """The git repository that holds the experiments of `sweep`."""
        return self._lasting_state / "sweeps"

    @property
    def start_lock(self) -> Path:
        return self.root / "start.lock"

    @property
    def starts(self) -> Path:
        """The copies of the releases that training goes on from, each in a folder of its id."""
        return Workspace(self.origin or self.root).state / "starts"

    def timings(self, stage: str) -> Path:
        return self._lasting_state / "timings" / f"{stage}.json"

    @property
    def estimates(self) -> Path:
        """What the last rehearsal expects of each stage."""
        return self.state / "estimates.json"

    def scratch(self) -> Path:
        """A folder for temporary files, on the same disk as the outputs."""
        folder = self._own_state / "scratch"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def model(self, stage: str) -> Path:
        """A model folder, or a folder with a reference to one."""
        return self.artifacts(stage) / "model"

    def pin(self, stage: str) -> Path:
        return self.artifacts("pin") / f"{stage}.json"

    def log(self, stage: str) -> Path:
        return self.outputs / "logs" / f"{stage}.log"

    def outcome(self, stage: str) -> Path:
        """How the stage's last process ended, and how many samples it drew."""
        return self._own_state / "outcomes" / f"{stage}.json"

    def evidence(self, stage: str) -> Path:
        """Where a failing stage leaves what explains it, since its outputs are rolled back."""
        folder = self.outputs / "logs" / stage
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def _origin_of(folder: Path) -> Path | None:
    """The workspace that `folder` is an experiment's copy of, which DVC names in DVC_ROOT."""
    if not (root := os.environ.get("DVC_ROOT")):
        return None
    places = Path(root, ".dvc/tmp"), Workspace(Path(root)).state
    return Path(root) if any(folder.is_relative_to(each.resolve()) for each in places) else None


GGUF = "model.gguf"
MODELFILE = "Modelfile"
