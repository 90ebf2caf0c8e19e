"""The manifests and graded answers of a finished run, from which the report is made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from nightschool.config.settings import Settings, parse_settings
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.records import is_stage_output, read_manifest
from nightschool.core.stages import MODELS, OPTIONAL, STAGES
from nightschool.core.workspace import Workspace
from nightschool.evaluation.baselines import Baseline, read_baselines
from nightschool.evaluation.report.metrics import Answers, Manifests, collect_metrics, in_split
from nightschool.evaluation.report.stored import Scores, baseline_scores, every_form
from nightschool.evaluation.scores import answers_by_measure
from nightschool.evaluation.stored_answers import GGUF_TABLES, MODEL_TABLES, stored_answers
from nightschool.types.measure import Measure, leading_measure


@dataclass(frozen=True)
class RunResults:
    workspace: Workspace
    base_name: str
    manifests: Manifests
    answers: Answers
    dev: Answers = field(default_factory=dict)
    """The answers to the dev problems, of those models that have any."""
    baselines: Sequence[Baseline] = ()

    @classmethod
    def gather(cls, workspace: Workspace, base_name: str) -> Self:
        # `dvc repro` may have run an older dvc.yaml.
        absent = [name for name in OPTIONAL if not is_stage_output(workspace.artifacts(name))]
        stages = [name for name in STAGES if name not in ("report", *absent)]
        manifests = {stage: read_manifest(workspace.artifacts(stage)) for stage in stages}
        files = {
            name: (workspace.artifacts(f"evaluate@{name}"), MODEL_TABLES)
            for name in MODELS
            if manifests[f"evaluate@{name}"]["pin"]["enabled"]
        }
        if manifests["evaluate@quantize"].get("gguf", {}).get("evaluated"):
            files["gguf"] = files["quantize"][0], GGUF_TABLES
        answers = {name: stored_answers(at / own.answers) for name, (at, own) in files.items()}
        if not _same_problems(answers):
            raise InputError(
                "The models were not all asked the same problems, so they cannot be compared. "
                "Run `nightschool run evaluate --force`."
            )
        dev = _dev_answers({name: at / own.dev for name, (at, own) in files.items()})
        baselines = read_baselines(files["base"][0], manifests["evaluate@base"])
        return cls(workspace, base_name, manifests, answers, dev, baselines)

    @cached_property
    def settings(self) -> Settings:
        """The settings that made the outputs, whatever params.yaml says by now."""
        sections: dict[str, Any] = {"model": {"name": self.base_name}}
        for stage, manifest in self.manifests.items():
            if stage in MODELS and not manifest["pin"]["enabled"]:
                sections[stage] = {"enabled": False}
            sections |= manifest["pin"].get("settings", {})
        sections.pop("expectations", None)
        return parse_settings(sections, "A stage's manifest")

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return collect_metrics(self.answers, self.dev, self.baselines, self.manifests)

    @cached_property
    def models(self) -> Scores:
        return every_form(self.metrics)

    @cached_property
    def baseline_scores(self) -> Scores:
        """The scores of each baseline that has the leading measure, with its `label`."""
        scores = baseline_scores(self.metrics)
        return {
            each.name: scores[each.name] | {"label": each.label}
            for each in self.baselines
            if each.name in scores
        }

    @cached_property
    def dev_scores(self) -> Scores:
        """The figures on dev of each model that has any, and of the GGUF file."""
        gguf = self.metrics.get("gguf", {}).get("dev")
        return dict(self.metrics.get("dev", {})) | ({"gguf": gguf} if gguf else {})

    @cached_property
    def test(self) -> Answers:
        return in_split(self.answers, "test")

    @cached_property
    def measure(self) -> Measure:
        """The measure that leads on the test split."""
        return leading_measure(self.models["base"])

    @cached_property
    def leading(self) -> Answers:
        """The answers to the test problems of the leading measure."""
        return {name: answers_by_measure(rows)[self.measure] for name, rows in self.test.items()}

    @property
    def final(self) -> str:
        """The last model that was evaluated. Nothing is chosen by its score on the test split."""
        return list(self.models)[-1]

    @property
    def best(self) -> str:
        """The name of the model with the best score. A tie goes to the later stage."""
        merit, key = self.measure.merit, self.measure.key
        return max(reversed(self.models), key=lambda name: merit(self.models[name][key]))

    @property
    def sources(self) -> dict[str, str]:
        """Each model's predecessor, by name. A GGUF file's is the model before quantization."""
        sources = {after: before for before, after in pairwise(self.models)}
        return sources | ({"gguf": sources["quantize"]} if "gguf" in sources else {})

    def tone(self, model: str) -> str:
        """The CSS class that colours the model on the page."""
        return {self.final: "final", "base": "base"}.get(model, "between")


def _same_problems(answers: Answers) -> bool:
    return len({tuple(row["id"] for row in rows) for rows in answers.values()}) <= 1


def _dev_answers(tables: Mapping[str, Path]) -> Answers:
    """An evaluation kept although stale may have no dev table, or one of other problems."""
    answers = {name: stored_answers(table) for name, table in tables.items() if table.is_file()}
    if not _same_problems(answers):
        answers = {}
    if missing := [name for name in tables if name not in answers]:
        say(
            f"There are no dev figures for {', '.join(missing)}, since an evaluation was kept "
            "although stale. `nightschool run evaluate --force` makes them."
        )
    return {name: rows for name, rows in answers.items() if rows}
