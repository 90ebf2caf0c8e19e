import json
import shutil

from nightschool.config.editing import edited
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import read_settings
from nightschool.core.workspace import Workspace
from nightschool.examples.sums import digit_sums
from nightschool.flows.garbage import find_garbage
from nightschool.release.registry.folder_store import FolderStore
from nightschool.release.registry.registry import Registry
from nightschool.stages import pin
from nightschool.stages.process import run_stage


def test_the_samples_of_a_teacher_that_labels_are_kept_until_it_is_replaced(smoke, tmp_path):
    workspace = Workspace(shutil.copytree(smoke, tmp_path / "w"))
    settings = read_settings(workspace.params)
    labeller = shutil.copytree(workspace.root / "models/teacher", workspace.root / "labeller")
    (labeller / "notes.txt").write_text("No other stage asks this model.")
    questions = [problem.question for problem in digit_sums(pretraining=True)[:8]]
    (workspace.root / "asked.csv").write_text("\n".join(["question", *questions]))
    teacher = {"model": "labeller", "samples": 1, "system": settings.prompt.system}
    sources = [*settings.data.model_dump(mode="json", exclude_unset=True)["sources"]]
    sources.append({"path": "asked.csv", "teacher": teacher})
    workspace.params.write_text(edited(workspace.params, [f"data.sources={json.dumps(sources)}"]))
    pin.run(workspace)
    for stage in ("ingest", "curate"):
        run_stage(workspace, stage, RuntimeSettings(device="cpu"))

    def freed():
        registry = Registry(FolderStore(workspace.root / "releases"))
        garbage = find_garbage(workspace, read_settings(workspace.params), registry)
        return next(each.bytes for each in garbage if each.what.startswith("samples"))

    assert not freed()
    (labeller / "notes.txt").write_text("Another model.")
    pin.run(workspace)
    assert freed()
