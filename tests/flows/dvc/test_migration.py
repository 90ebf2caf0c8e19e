import json
from pathlib import Path

import pytest

from nightschool.config.yaml import read_yaml
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.flows.dvc.migration import FORMAT, migrate
from nightschool.flows.dvc.template import template_folder

FORMAT_1 = (Path(__file__).parent / "dvc_format_1.yaml").read_text()
FORMAT_2 = (Path(__file__).parent / "dvc_format_2.yaml").read_text()
FORMAT_3 = (Path(__file__).parent / "dvc_format_3.yaml").read_text()
FORMAT_4 = (Path(__file__).parent / "dvc_format_4.yaml").read_text()
OWN_STAGE = """
  # Ours.
  count:
    cmd: wc -c artifacts/rl/health.csv > count.txt
    deps: [artifacts/rl/health.csv]
    outs: [count.txt]
"""


def migrated(folder, text):
    (folder / "dvc.yaml").write_text(text)
    migrate(Workspace(folder))
    return read_yaml(folder / "dvc.yaml")


@pytest.mark.parametrize("text", [FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4], ids=[*"1234"])
def test_an_untouched_file_becomes_the_shipped_one(text, tmp_path):
    graph, shipped = migrated(tmp_path, text), read_yaml(template_folder() / "dvc.yaml")
    assert json.dumps(graph) == json.dumps(shipped)
    assert graph["vars"] == [{"nightschool": {"format": FORMAT, "pins": 2}}]


def test_a_workspace_with_the_first_pins_keeps_them(tmp_path):
    graph = migrated(tmp_path, FORMAT_2.replace(", pins: 2", "") + OWN_STAGE)
    assert graph["vars"] == [{"nightschool": {"format": FORMAT}}]
    assert "artifacts/curate/dev.parquet" in graph["stages"]["evaluate"]["do"]["deps"]
    assert graph["stages"]["count"]["outs"] == ["count.txt"]
    assert (tmp_path / "dvc.format2.yaml").is_file()


def test_all_that_the_user_wrote_is_kept(tmp_path):
    text = FORMAT_1.replace("- artifacts/pin/rl.json", "- artifacts/pin/rl.json\n      - my.txt")
    text = text.replace("- artifacts/sft\n", "- artifacts/sft: {push: false}\n")
    text = text.replace("nightschool-stage merge", "nice nightschool-stage merge")
    text += OWN_STAGE + "plots:\n  - mine.csv\n"
    graph = migrated(tmp_path, text)
    stages = graph["stages"]
    assert stages["count"]["outs"] == ["count.txt"]
    assert {"my.txt", "artifacts/prefer/model"} < set(stages["rl"]["deps"])
    assert stages["sft"]["outs"] == [{"artifacts/sft": {"push": False}}]
    assert stages["merge"]["cmd"].startswith("nice ")
    assert "mine.csv" in graph["plots"]
    assert (tmp_path / "dvc.format1.yaml").read_text() == text

    once = (tmp_path / "dvc.yaml").read_text()
    assert "# Ours." in once
    migrate(Workspace(tmp_path))
    assert (tmp_path / "dvc.yaml").read_text() == once


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FORMAT_1 + OWN_STAGE.replace("count:", "prefer:"), "Rename yours"),
        (FORMAT_3 + OWN_STAGE.replace("count:", "select:"), "Rename yours"),
        (FORMAT_1.replace("format: 1", f"format: {FORMAT + 1}"), "Upgrade Nightschool"),
        ("stages: {}", "not Nightschool's"),
    ],
)
def test_a_file_that_cannot_be_migrated_is_left_alone(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        migrated(tmp_path, text)
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]


@pytest.mark.slow
def test_an_older_workspace_runs_with_the_new_stage_and_its_own(finished):
    finished.forget("prefer")
    finished.forget("evaluate@prefer")
    (finished.root / "dvc.yaml").write_text(FORMAT_1 + OWN_STAGE)
    finished.set("prefer.enabled=true", "rl.steps=2")
    done = finished.run("count", "evaluate@prefer")
    assert done["ran"] == ["prefer", "select", "rl", "evaluate@prefer", "count"]
    assert "sft" in done["cached"]
    assert "health.csv" in (finished.root / "count.txt").read_text()
    assert "rejected" in finished("nightschool", "show", "prefer").stdout
