"""The small workspace in which a probe runs stages, on inputs that no other stage has made."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.workspace import Workspace
from nightschool.flows.dvc.template import template_folder
from nightschool.stages import pin
from nightschool.stages.process import run_stage

from . import inputs
from .models import read_weights, summary, write_model

SETTINGS = {
    "model": {"name": "models/base"},
    "prompt": {"system": "go"},
    "data": {"sources": [{"path": "data/raw", "grader": inputs.GRADER}]},
    "runtime": {"device": "cpu", "engine": "torch"},
}


class ProbeWorkspace:
    """Paths are relative to `root`, which must be the current folder while a stage runs."""

    def __init__(self, root, noise=0.0):
        self.root, self.noise = Path(root), noise
        self.write("dvc.yaml", (template_folder() / "dvc.yaml").read_text())
        self.write("graders.py", inputs.GRADER_CODE)
        self.write_lines("data/raw/rows.jsonl", [{"question": "word", "answer": "0"}])
        self.write_model("models/base")
        self.write_train(inputs.TRAIN)
        self.write_table("curate/dev", inputs.DEV)
        self.write_table("curate/test", inputs.TEST)
        self.write_table("curate/benchmark", inputs.BENCHMARK)
        self.write_table("synthesize/traces", inputs.TRACES)
        self.configure()

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text, encoding="utf-8")

    def write_lines(self, path, rows):
        self.write(path, "".join(json.dumps(row) + "\n" for row in rows))

    def write_model(self, path, **options):
        write_model(self.root / path, noise=self.noise, **options)

    def write_table(self, name, rows):
        path = self.root / f"artifacts/{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        table = pa.Table.from_pylist(rows)
        kinds = {"solution": pa.string(), "tags": pa.list_(pa.string()), "cap": pa.int64()}
        schema = pa.schema((each.name, kinds.get(each.name, each.type)) for each in table.schema)
        pq.write_table(table.cast(schema), path)

    def write_train(self, problems, hard=()):
        """The train split and its difficulty table, in which the questions in `hard` are hard."""
        self.write_table("curate/train", problems)
        rows = []
        for number, row in enumerate(problems):
            correct = 0 if row["question"] in hard else 1 + number % 7
            measured = {"samples": 8, "correct": correct, "pass_rate": correct / 8}
            rows.append({"id": row["id"], **measured, "route": "learnable" if correct else "hard"})
        self.write_table("difficulty/difficulty", rows)

    def configure(self, seed=0, **sections):
        """Write params.yaml: `SETTINGS`, with the keys of each given section added."""
        settings = SETTINGS | {key: SETTINGS.get(key, {}) | each for key, each in sections.items()}
        self.write("params.yaml", yaml.safe_dump(settings | {"seed": seed}))
        return settings

    def run(self, *stages, **sections):
        """Run the stages under these settings, and return the manifest of the last."""
        runtime = RuntimeSettings.model_validate(self.configure(**sections)["runtime"])
        workspace = Workspace(self.root)
        pin.run(workspace)
        for stage in stages:
            run_stage(workspace, stage, runtime)
        return self.read_json(f"artifacts/{stages[-1].replace('@', '/')}/manifest.json")

    def read_json(self, path):
        return json.loads((self.root / path).read_bytes())

    def read_rows(self, name):
        return pq.read_table(self.root / f"artifacts/{name}.parquet").to_pylist()

    def read_table(self, name, columns):
        """Each row's values in `columns`, which are separated by spaces."""
        return [[row[column] for column in columns.split()] for row in self.read_rows(name)]

    def weight_change(self, stage, start):
        """How the stage's model differs from the one in the folder `start`."""
        before = read_weights(self.root / start)
        after = read_weights(self.root / f"artifacts/{stage}/model")
        return summary({name: after[name] - before[name] for name in before if name in after})
