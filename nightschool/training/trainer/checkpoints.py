"""Checkpoints of a training stage. They lie outside its outputs, which DVC deletes before a run."""

import shutil
import time
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.disk import sync
from nightschool.core.hashing import digest
from nightschool.core.workspace import COMPLETE, Workspace
from nightschool.training.distributed.ranks import barrier, broadcast, is_main_process


class Resumable:
    """A `Trainer` mixin that saves weights under the names that resuming looks for."""

    model: Any

    def save_model(self, output_dir: str, **options: Any) -> None:
        """Save the weights under their in-memory names.

        `Trainer` saves them under the hub's names but resumes by in-memory names. Where those
        differ, as in a mixture of experts, it would silently lose the trained weights.
        """
        if is_main_process():
            weights = options.get("state_dict")
            self.model.save_pretrained(output_dir, state_dict=weights, save_original_format=False)


class Checkpoints(TrainerCallback):
    """A callback that saves a checkpoint every `seconds`, and keeps only the latest."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder = folder
        self._seconds = seconds

    def within(self, name: str) -> "Checkpoints":
        """A separate set of checkpoints, for a further training run of the same stage."""
        return Checkpoints(self.folder / name, self._seconds)

    def newest(self) -> Path | None:
        """The latest checkpoint that has the marker file of a complete one, or None."""
        marked = [mark.parent for mark in self.folder.glob(f"checkpoint-*/{COMPLETE}")]
        return max(marked, key=lambda path: int(path.name.partition("-")[2]), default=None)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._saved = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        due = broadcast(time.monotonic() - self._saved >= self._seconds)
        whole_step = state.global_step % args.logging_steps == 0
        control.should_save = due and whole_step and state.global_step < state.max_steps

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        barrier()
        if is_main_process():
            self._keep_only(self.folder / f"checkpoint-{state.global_step}")
        self._saved = time.monotonic()

    def _keep_only(self, saved: Path) -> None:
        _flush(saved)
        (saved / COMPLETE).touch()
        for other in self.folder.glob("checkpoint-*"):
            if other != saved:
                (other / COMPLETE).unlink(missing_ok=True)
                shutil.rmtree(other)


def checkpoints_for(
    workspace: Workspace, stage: str, runtime: RuntimeSettings, *inputs: object
) -> Checkpoints:
    """The checkpoints of the stage with its present pin and these inputs. Others are deleted."""
    key = digest(workspace.pin(stage).read_text(), inputs)[:32]
    for other in workspace.checkpoints(stage).glob("*"):
        if other.name != key and is_main_process():
            shutil.rmtree(other)
    return Checkpoints(workspace.checkpoints(stage) / key, 60 * runtime.checkpoint_minutes)


def _flush(folder: Path) -> None:
    """Sync the folder's files to disk, before the marker file says that they are complete."""
    for path in folder.rglob("*"):
        if path.is_file():
            sync(path)
