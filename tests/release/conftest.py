import json
import shutil

import pytest

from nightschool.config.editing import edited
from nightschool.config.settings import read_settings
from nightschool.core.records import write_manifest
from nightschool.core.stages import MODELS
from nightschool.core.workspace import GGUF, Workspace
from nightschool.data.tables import PROBLEMS, problem_row, write_rows
from nightschool.examples.sums import digit_sums
from nightschool.models.checkpoint import Checkpoint
from nightschool.release.gate.candidate import Candidate
from nightschool.release.promote import decide
from nightschool.release.registry.folder_store import FolderStore
from nightschool.release.registry.registry import Registry
from nightschool.stages import pin

SCORES = {"n": 1, "accuracy": 1, "ci95": [0, 1], "mean_tokens": 1, "bytes": 1}


class Nights:
    """The gate and the store of a workspace, with the smoke recipe's models in place of a run's."""

    def __init__(self, root):
        self.workspace = Workspace(root)
        self.registry = Registry(FolderStore(root / "releases"))
        self.sums = sorted(digit_sums(pretraining=False), key=lambda problem: problem.id)
        self.workspace.reports.mkdir()
        gguf = SCORES | {"evaluated": True, "accuracy": 0.25}
        metrics = {"models": dict.fromkeys(MODELS, SCORES), "gguf": gguf}
        (self.workspace.reports / "metrics.json").write_text(json.dumps(metrics))
        (self.workspace.reports / "report.html").write_text("<h1>A report</h1>")
        write_manifest(self.workspace.output("ingest"), {}, pin={"inputs": {}})
        self.workspace.output("curate")
        for split in ("train", "dev", "test"):
            write_rows(self.workspace.split(split), [], PROBLEMS)

    def __call__(self, *arguments, **options):
        return decide(self.candidate(*arguments, **options), self.registry)

    def candidate(self, model, *changes, problems=60, half=False, gguf=None):
        """Finish a run with this model. `gguf` is the content of its GGUF file."""
        workspace, folder = self.workspace, self.workspace.model("quantize")
        write_rows(workspace.split("gate"), map(problem_row, self.sums[:problems]), PROBLEMS)
        workspace.params.write_text(edited(workspace.params, changes))
        pin.run(workspace)
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(workspace.root / "models" / model, folder)
        if half:
            from nightschool.models.io import load_model

            load_model(Checkpoint(str(folder), None, "")).half().save_pretrained(folder)
        if gguf:
            (folder / GGUF).write_bytes(gguf)
        self._write_lock()
        return Candidate(workspace, read_settings(workspace.params), workspace.params.read_bytes())

    def _write_lock(self):
        """With DVC's own hashes, and without the seconds that `dvc commit` takes."""
        from dvc_data.hashfile.build import build
        from dvc_data.hashfile.db import HashFileDB
        from dvc_objects.fs.local import localfs

        def entry(path):
            cache = HashFileDB(localfs, str(self.workspace.scratch()))
            *_, hashed = build(cache, str(path), localfs, "md5", dry_run=True)
            return {"path": str(path.relative_to(self.workspace.root)), "md5": hashed.oid}

        made = ("ingest", "curate", *MODELS[1:], "evaluate@quantize")
        stages = {name: {"outs": [entry(self.workspace.output(name))]} for name in made}
        stages["report"] = {"deps": [], "outs": list(map(entry, self.workspace.reports.iterdir()))}
        (self.workspace.root / "dvc.lock").write_text(json.dumps({"stages": stages}))


@pytest.fixture
def night(smoke, tmp_path):
    return Nights(shutil.copytree(smoke, tmp_path / "w"))
