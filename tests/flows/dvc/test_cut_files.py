"""The files that git tracks, cut short or left with a merge conflict."""

import random
import shutil
from contextlib import suppress

import pytest

from nightschool.config.settings import read_settings
from nightschool.core.errors import InputError
from nightschool.core.records import record_text
from nightschool.core.workspace import Workspace
from nightschool.flows.dvc.repo import prepare, stage_graph
from nightschool.pins.pins import current_pins

LOCKS = {
    "dvc.lock": "schema: '2.0'\nstages:\n  pin:\n    cmd: nightschool-stage pin\n",
    "models.lock": record_text({"models": {"some/model": "0" * 40}}),
}


@pytest.fixture
def workspace(smoke, tmp_path):
    workspace = Workspace(shutil.copytree(smoke, tmp_path / "w"))
    for name, text in LOCKS.items():
        (workspace.root / name).write_text(text)
    return workspace


def read_all(workspace):
    """What `run`, `status` and a night read before any stage."""
    settings = read_settings(workspace.params)
    prepare(workspace)
    graph = stage_graph(workspace)
    current_pins(workspace, settings)
    return graph


@pytest.mark.parametrize("name", ["params.yaml", "dvc.yaml", *LOCKS])
def test_a_merge_conflict_is_named_and_left_as_it_is(name, workspace):
    file = workspace.root / name
    ours = file.read_text()
    file.write_text(conflicted := f"<<<<<<< HEAD\n{ours}=======\n{ours}>>>>>>> theirs\n")
    with pytest.raises(
        InputError, match=rf"{name} holds an unresolved merge conflict\. (Keep|Put)"
    ):
        read_all(workspace)
    assert file.read_text() == conflicted


@pytest.mark.parametrize(
    ("name", "before", "message"),
    [
        ("params.yaml", "#", "params.yaml holds no settings"),
        ("params.yaml", "seed", "params.yaml holds no settings"),
        ("dvc.yaml", "#", "its `vars` name no format"),
        ("dvc.yaml", "  quantize:", "No stage in dvc.yaml makes artifacts/quantize"),
        ("dvc.yaml", ": nightschool-stage sft", "Correct dvc.yaml"),
        ("dvc.yaml", "    metrics:", "makes reports/metrics.json"),
        ("dvc.lock", "0'", "dvc.lock is damaged"),
        ("dvc.lock", "md:", "dvc.lock is damaged"),
        ("models.lock", "{", "models.lock is damaged"),
        ("models.lock", "000", "models.lock is damaged"),
        (".dvc/config", "che]", "DVC cannot read its settings"),
    ],
)
def test_a_cut_file_is_named_with_its_cure(name, before, message, workspace):
    file = workspace.root / name
    file.write_text(file.read_text().partition(before)[0])
    with pytest.raises(InputError, match=message) as refusal:
        read_all(workspace)
    assert "put back" in str(refusal.value).lower()


@pytest.mark.slow
def test_no_cut_of_the_graph_passes_for_a_smaller_graph(workspace):
    file, whole = workspace.root / "dvc.yaml", read_all(workspace)
    text = file.read_text()
    line_ends = [n for n, character in enumerate(text) if character == "\n"]
    for length in line_ends + random.Random(0).sample(range(len(text)), 40):
        file.write_text(text[:length])
        graph = whole
        with suppress(InputError):
            graph = read_all(workspace)
        assert graph == whole, length
