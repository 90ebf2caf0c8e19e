"""What the first release stored, made here by that release's own code, opens with today's."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.hashing import digest
from nightschool.core.stages import OPTIONAL, TIMED_AGAINST
from nightschool.core.versions import PARTS
from nightschool.core.workspace import Workspace
from nightschool.data.tables import count_rows
from nightschool.training.trainer.checkpoints import checkpoints_for

RELEASE = "9e11eec"
REPOSITORY = Path(__file__).parents[2]

NO_CHANGES = """
from nightschool.core.stages import STAGES
from nightschool.core.versions import PARTS
for part in (*STAGES.values(), *PARTS.values()):
    object.__setattr__(part, "changes", ())
"""

DEPLOY = """
import json
from pathlib import Path
from nightschool.{workspace} import Workspace
from nightschool.flows.{flow} import configure
workspace = Workspace(Path.cwd())
configure(workspace)
from prefect import get_client
from prefect.flows import load_flow_from_entrypoint
from nightschool.config.nightly import NightlySettings
from nightschool.flows.night import scheduled_night
from nightschool.flows.{schedule} import _deployment
with get_client(sync_client=True) as client:
    stored = [load_flow_from_entrypoint(each.entrypoint) for each in client.read_deployments()]
applied = _deployment(scheduled_night, workspace, NightlySettings()).apply()
print(json.dumps([str(applied), [each is scheduled_night for each in stored]]))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's package, laid out as its wheel has it."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the repository has no commit {RELEASE}")
    source, package = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    package = (source / "nightschool").rename(package / "nightschool")
    for part in ("flows", "stages"):
        (source / part).rename(package / part)
    source.rename(package / "template")
    return package


@pytest.fixture
def old(new, release):
    """A smoke workspace with the release's own dvc.yaml and settings."""
    shutil.copy(release / "template/dvc.yaml", new.root)
    shutil.copy(release / "template/recipes/smoke.yaml", new.root / "params.yaml")
    return new


@pytest.fixture
def unchanged(tmp_path):
    """A folder for PYTHONPATH, with which today's code declares that no result has changed."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(NO_CHANGES)
    return tmp_path / "site"


@contextmanager
def running(site, shell):
    shell.environment["PYTHONPATH"] = str(site)
    yield
    del shell.environment["PYTHONPATH"]


@pytest.mark.parametrize(
    "settings",
    [
        ["seed=0"],
        ["difficulty.enabled=false", "synthesize.enabled=false", "prompt.tools={python: {}}"],
        [
            "prompt.tools={search: {corpus: notes.txt}, own: ['mine.py:f']}",
            "prefer={enabled: true, pairs: more.csv, lora: {}}",
            "rl.rewards={mine: {function: 'mine.py:f'}}",
            "rl.filter={}",
            "data.sources=[{path: data/raw, grader: 'mine.py:f'},"
            " {path: more.csv, grader: judge, judge: {model: models/teacher}}]",
        ],
        [
            "runtime.endpoint.url=http://127.0.0.1/v1",
            "synthesize.teacher={model: big, extra: {top_k: [1, {a: null}]}}",
            "synthesize.few_shot=[{question: a, response: b}]",
            "merge.partner=[[base, sft], ./models/teacher]",
        ],
    ],
    ids=["smoke", "stages off", "plug-ins and a judge", "a served teacher"],
)
def test_its_pins_keep_their_bytes_until_a_version_is_raised(settings, old, release, unchanged):
    def pins():
        old("nightschool-stage", "pin")
        return {path.name: path.read_text() for path in old.root.glob("artifacts/pin/*")}

    old.append("mine.py", 'def f(text: str):\n    """Mine."""')
    old.append("notes.txt", "Some notes.")
    old.append("more.csv", "question,answer\n")
    old.set(*settings)
    with running(release.parent, old):
        before = pins()
    assert "nightschool.solver" in before["difficulty.json"]
    with running(unchanged, old):
        after = pins()
    for name in OPTIONAL:
        assert json.loads(after.pop(f"{name}.json"))["enabled"] is False
    # The final model's evaluation runs again, to time that model against the base model.
    (timed,) = (name for name in after if TIMED_AGAINST in after[name])
    pin = json.loads(after.pop(timed))
    del pin["inputs"][TIMED_AGAINST]
    assert timed.startswith("evaluate@")
    assert pin == json.loads(before.pop(timed))
    assert after == before


@pytest.mark.parametrize("stage", ["sft", "distill"])
def test_its_checkpoint_is_kept_where_a_new_version_changes_only_tokens(stage, old, release):
    workspace = Workspace(old.root)
    with running(release.parent, old):
        old("nightschool-stage", "pin")
    before = workspace.pin(stage).read_text()
    old("nightschool-stage", "pin")
    assert workspace.pin(stage).read_text() != before
    checkpoints = checkpoints_for(workspace, stage, RuntimeSettings(), "the same examples")
    assert checkpoints.folder.name == digest(before, ["the same examples"])[:32]


@pytest.mark.acceptance
@pytest.mark.first
def test_a_finished_workspace_is_adopted_as_it_stands(old, release, unchanged):
    with running(release.parent, old):
        old.set(
            "rl.steps=4", "merge.method=linear", "quantize.method=rtn", "evaluate.speed_trials=0"
        )
        assert old.night()["decision"] == "promoted"
        champion = json.loads(old("nightschool", "releases", "--json").stdout)["champion"]
        answer = old("nightschool", "ask", "1 + 2 + 3").stdout
        names = {"workspace": "workspace", "flow": "pipeline", "schedule": "schedule"}
        deployment, _ = json.loads(old(sys.executable, "-c", DEPLOY.format(**names)).stdout)
        old.set("quantize.scheme=W4A16")
        old("dvc", "repro", "quantize")
        old.set("rl.steps=40", "runtime.checkpoint_minutes=0")
        interrupted = old.start("dvc", "repro", "rl")
        old.wait_until(lambda: any(old.root.glob(".nightschool/checkpoints/rl/*/*/complete")))
        os.killpg(interrupted.pid, signal.SIGINT)
        interrupted.communicate()
        old.set("rl.steps=4", "quantize.scheme=W8A16")
        assert old.run()["ran"] == []
    graph = old.root / "dvc.yaml"
    stored = graph.read_text()

    assert PARTS["grader math"].changes[0].removesuffix(".") in old.status()["stale"]["ingest"]
    assert (old.root / "dvc.format2.yaml").read_text() == stored
    # Evaluate's dependency on dev came with a new version of it.
    before, after = graph.read_text().split("\n        - artifacts/curate/dev.parquet")
    graph.write_text(before + after)

    # With no version raised, all that the release stored is in use, and not only what is current.
    old.environment["PYTHONPATH"] = str(unchanged)
    assert {state: [*stages] for state, stages in old.status().items()} == {"stale": ["report"]}
    assert old.run()["ran"] == [*OPTIONAL, "report"]
    assert old("dvc", "repro").stdout.count("Running stage") == 1  # Only pin.
    assert champion in old("nightschool", "releases").stdout
    old("nightschool", "pull", "champion")
    pulled, made = (
        old.root / f / "model.safetensors" for f in ("champion", "artifacts/quantize/model")
    )
    assert pulled.read_bytes() == made.read_bytes()
    assert "right: " in old("nightschool", "show", "rl").stdout
    assert old("nightschool", "ask", "1 + 2 + 3").stdout == answer

    forced = old.run("difficulty", "evaluate@sft", "report", "--force")["samples"]
    assert forced["difficulty"]["generated"] == 0
    # The release's evaluations did not answer dev.
    assert forced["evaluate@sft"]["generated"] <= count_rows(Workspace(old.root).split("dev"))
    assert forced["evaluate@sft"]["reused"] >= count_rows(Workspace(old.root).split("test"))

    old.set("quantize.scheme=W4A16")
    assert old.run("quantize")["ran"] == []
    old.set("rl.steps=40", "runtime.checkpoint_minutes=10")
    assert "Resuming after step" in old("nightschool", "run", "rl").stderr

    old.set("rl.steps=4", "quantize.scheme=W8A16")
    assert old.night()["decision"] == "unchanged"
    names = {"workspace": "core.workspace", "flow": "prefect.flow", "schedule": "prefect.schedule"}
    again = json.loads(old(sys.executable, "-c", DEPLOY.format(**names)).stdout)
    assert again == [deployment, [True]]

    del old.environment["PYTHONPATH"]
    upgraded = old.run()
    assert {"curate", "difficulty", "sft", "rl"} <= set(upgraded["ran"])
    assert upgraded["samples"]["difficulty"]["generated"] == 0
