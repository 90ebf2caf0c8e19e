"""The outside models of `evaluate.baselines`, whose answers evaluate@base keeps beside its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nightschool.evaluation.scores import Answer, answers_by_measure, gain, score
from nightschool.evaluation.stored_answers import MODEL_TABLES, stored_answers


@dataclass(frozen=True)
class Baseline:
    name: str
    label: str
    """What stands for it in a chart, where its name may not fit."""
    record: Mapping[str, Any]
    """Its entry in the manifest of evaluate@base."""
    answers: Sequence[Answer]
    """Those to the test and benchmark problems. A served model has none for a demonstration."""
    dev: Sequence[Answer]

    def figures(
        self, base: Sequence[Answer], final: Sequence[Answer], base_dev: Sequence[Answer]
    ) -> dict[str, Any]:
        """Its part of metrics.json, given the answers of the base model and of the final one."""

        def among(split: str, source: str | None = None) -> dict[str, Any]:
            own, first, last = (
                [row for row in rows if row["split"] == split and source in (None, row["source"])]
                for rows in (self.answers, base, final)
            )
            return _compared(own, first, last) if own else {}

        sources = sorted({row["source"] for row in self.answers if row["split"] == "benchmark"})
        optional = {
            "bytes": self.record.get("bytes"),
            "speed": self.record["speed"],
            "dev": score(self.dev, base_dev) if self.dev and base_dev else None,
            "benchmarks": {source: among("benchmark", source) for source in sources},
        }
        present = {key: value for key, value in optional.items() if value}
        return {**among("test"), "served": self.record["served"], **present}


def read_baselines(folder: Path, manifest: Mapping[str, Any]) -> list[Baseline]:
    """The baselines of the evaluation that has this folder and manifest."""
    records = manifest.get("baselines", [])
    return [
        Baseline(
            record["name"],
            f"baseline {number}" if len(records) > 1 else "baseline",
            record,
            stored_answers(folder / record["folder"] / MODEL_TABLES.answers),
            stored_answers(folder / record["folder"] / MODEL_TABLES.dev),
        )
        for number, record in enumerate(records, start=1)
    ]


def _compared(
    own: Sequence[Answer], base: Sequence[Answer], final: Sequence[Answer]
) -> dict[str, Any]:
    """A baseline's figures, with the final model's paired gain on it in each measure."""
    figures, finals = score(own, base), answers_by_measure(final)
    for measure, rows in answers_by_measure(own).items():
        figures.get(measure.part, figures)["final_gain_ci95"] = gain(rows, finals[measure])
    return figures
