"""A short run of the real stages, in this process, on problems whose text is hostile."""

import json
import shutil

import pytest

from nightschool.config.editing import edited
from nightschool.config.runtime import RuntimeSettings
from nightschool.core.console import tally
from nightschool.core.stages import MODELS, STAGES
from nightschool.core.workspace import Workspace
from nightschool.examples.sums import digit_sums
from nightschool.stages import pin
from nightschool.stages.process import run_stage

MARKUP = '</pre><script>document.title = "run"</script><img src="x.png">{{ 7 * 7 }}'
SUMS = sorted(digit_sums(pretraining=False), key=lambda problem: problem.id)


class Run:
    markup = MARKUP

    def __init__(self, root):
        self.root, self.workspace = root, Workspace(root)
        self.endpoint = {}

    def __call__(self, stages, *changes):
        """Gives the number of samples drawn."""
        self.workspace.params.write_text(edited(self.workspace.params, changes))
        pin.run(self.workspace)
        before = tally["generated"]
        for stage in stages.split():
            run_stage(self.workspace, stage, RuntimeSettings(endpoint=self.endpoint))
        return tally["generated"] - before

    def json(self, path="reports/metrics.json"):
        return json.loads((self.root / path).read_text())


def _write(path, problems, *extra):
    rows = [
        {"question": p.question, "answer": p.answer, "solution": p.solution}
        | {"tags": ["odd" if int(p.answer) % 2 else "even"]}
        for p in problems
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in [*rows, *extra]))


@pytest.fixture(scope="session")
def first_report(smoke, made_once):
    def fill(root):
        shutil.copytree(smoke, root)
        _write(root / "sums.jsonl", SUMS[:120])
        _write(
            root / "other.jsonl",
            SUMS[120:140],
            {"question": MARKUP, "answer": "77", "tags": [MARKUP]},
        )
        _write(root / "bench.jsonl", SUMS[140:145])
        (root / "models/base/README.md").write_text("---\nlicense: mit\n---\n")
        sources = [
            "sums.jsonl",
            {"path": "other.jsonl", "role": "test"},
            {"path": "bench.jsonl", "role": "benchmark", "name": MARKUP},
        ]
        Run(root)(
            " ".join(STAGES),
            f"data.sources={json.dumps(sources)}",
            "difficulty.samples=4",
            "sft.epochs=2",
            "evaluate.speed_trials=3",
            "evaluate.scaling={samples: 6, rounds: 2, problems: 12}",
            *(f"{stage}.enabled=false" for stage in MODELS[2:]),
        )

    return Run(made_once("reported", fill))


@pytest.fixture
def run(first_report, tmp_path):
    """A copy that a test may change."""
    return Run(shutil.copytree(first_report.root, tmp_path / "w"))
