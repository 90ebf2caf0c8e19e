"""From what a rehearsal measured to what the full run will take.

A stage's time is what it took in the rehearsal, less the part that went to its few rows, plus the
time of all its rows. So loading and saving count once, as they were measured.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from nightschool.config.endpoint import ServedModel
from nightschool.core.records import read_manifest
from nightschool.core.stages import STAGES
from nightschool.data.curation.filters import CHECKING_REFERENCES
from nightschool.models.checkpoint import stage_checkpoint

from ..checks.footprint import footprint
from .doubts import doubts
from .pace import Pace, Sampling
from .rehearsal import Rehearsal
from .workload import Workload

PASSES_IN_TRAINING = 3
"""Going forward and backward costs as much as going forward three times."""

BYTES_PER_SAMPLED_TOKEN = 6
"""About what a token's id and text take in the sample cache, compressed."""

LONGEST_TIMED_SAMPLE = 256


@dataclass(frozen=True)
class StageEstimate:
    name: str
    seconds: float
    peak_bytes: int = 0
    gpu_bytes: int | None = None
    disk_bytes: int = 0
    paid_tokens: int = 0
    most_paid_tokens: int = 0


@dataclass(frozen=True)
class RunEstimate:
    stages: list[StageEstimate]
    checkpoint_bytes: int
    warnings: list[str]

    def record(self) -> dict[str, Any]:
        stages = self.stages
        return {
            "stages": [*map(asdict, stages)],
            "seconds": round(sum(each.seconds for each in stages), 1),
            "peak_bytes": max(each.peak_bytes for each in stages),
            "gpu_bytes": max(filter(None, (each.gpu_bytes for each in stages)), default=None),
            "disk_bytes": self.checkpoint_bytes + sum(each.disk_bytes for each in stages),
            "paid_tokens": sum(each.paid_tokens for each in stages),
            "most_paid_tokens": sum(each.most_paid_tokens for each in stages),
            "warnings": self.warnings,
        }


def estimate(rehearsal: Rehearsal) -> RunEstimate:
    estimator = _Estimator(rehearsal)
    start = StageEstimate("pin", round(rehearsal.measured["pin"].seconds, 1))
    stages = [start, *map(estimator.stage, STAGES)]
    needs = footprint(rehearsal.workspace, rehearsal.settings)
    paid = {each.name: each.paid_tokens for each in stages}
    return RunEstimate(stages, needs.checkpoints, [*doubts(estimator.workload, paid)])


class _Estimator:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self.rehearsal, self.settings = rehearsal, rehearsal.settings
        self.workload = Workload(rehearsal)
        self.work = {
            stage: [
                replace(w, model=self._timed_as(w.model)) for w in self.workload.sampling(stage)
            ]
            for stage in STAGES
        }
        self._paces: dict[str, Pace] = {}

    def stage(self, name: str) -> StageEstimate:
        rehearsal, work = self.rehearsal, self.work[name]
        seconds = self._fixed(name, work) + self._sampling(name) + self._training(name)
        for role in rehearsal.baselines if name == "evaluate@base" else ():
            seconds += self._fixed(role, [each for each in work if each.model in (role, "judge")])
        served = [each for each in work if isinstance(rehearsal.model(each.model), ServedModel)]
        prompts = sum(each.calls * each.samples * each.prompt_tokens for each in served)
        limits = sum(each.calls * each.samples * each.max_tokens for each in served)
        # The stage's own batches were nearly empty, so it is given what a full one took.
        names = [*rehearsal.runs(name), *(f"pace@{each.model}" for each in work)]
        runs = [rehearsal.measured[each] for each in names if each in rehearsal.measured]
        return StageEstimate(
            name,
            round(seconds, 1),
            peak_bytes=max(each.peak_bytes for each in runs),
            gpu_bytes=max(filter(None, (each.gpu_bytes for each in runs)), default=None),
            disk_bytes=round(self._disk(name)),
            paid_tokens=round(prompts + sum(each.tokens for each in served)),
            most_paid_tokens=round(prompts + limits),
        )

    def _fixed(self, stage: str, work: Sequence[Sampling]) -> float:
        """The seconds that do not depend on the rows, and curate's for all of its rows."""
        measured = self.rehearsal.measured[stage]
        drawn = self._drawn(stage, work)
        seconds = measured.seconds - sum(self._pace(each.model).seconds(each) for each in drawn)
        training, steps = measured.spent("training")
        if self._samples_as_it_trains(stage):
            seconds -= training
        elif steps:
            seconds -= steps * self._step_seconds(stage)
        seconds = max(0.0, seconds)
        if stage == "curate":
            by_row = sum(
                measured.spent(each)[0] for each in measured.labels() - {"sampling", "judging"}
            )
            seconds += by_row * (self.rehearsal.material.thinning.rows_per_row - 1)
        if stage == "merge":  # Only the first of the weights was rehearsed.
            seconds *= len(self.settings.merge.weights)
        return seconds

    def _sampling(self, stage: str) -> float:
        checking, references = self.rehearsal.measured["curate"].spent(CHECKING_REFERENCES)
        graded = sum(each.calls * each.samples for each in self.work[stage] if each.is_graded)
        seconds = graded * checking / max(1, references)
        for work in self.work[stage]:
            pace = self._pace(work.model)
            if self._samples_as_it_trains(stage) and work.model != "judge":
                pace = replace(pace, workers=self.settings.runtime.training.processes)
            seconds += pace.seconds(work)
        return seconds

    def _training(self, stage: str) -> float:
        trained, read = self.workload.trained_tokens(stage), self.workload.read_tokens(stage)
        if not (trained or read):
            return 0.0
        # Where sampling hides the time of training, that is taken from SFT, or else from prefill.
        rate = self._seconds_per_token(stage) or self._seconds_per_token("sft")
        processes = self.settings.runtime.training.processes
        rate = rate or PASSES_IN_TRAINING * self._pace("base").prefill / processes
        return rate * (trained + read / PASSES_IN_TRAINING)

    def _seconds_per_token(self, stage: str) -> float:
        tokens = self.rehearsal.reducer.trained_on.get(stage)
        if not tokens or self._samples_as_it_trains(stage):
            return 0.0
        pin = read_manifest(self.rehearsal.workspace.artifacts(stage))["pin"]
        rows: int = pin["settings"][stage]["batch_size"]
        return self._step_seconds(stage) / (rows * fmean(tokens))

    def _step_seconds(self, stage: str) -> float:
        seconds, steps = self.rehearsal.measured[stage].spent("training", later=True)
        return seconds / max(1, steps)

    def _samples_as_it_trains(self, stage: str) -> bool:
        return stage == "rl" or (stage == "distill" and self.settings.distill.method == "on_policy")

    def _drawn(self, stage: str, planned: Sequence[Sampling]) -> Iterator[Sampling]:
        """The sampling that the stage did in the rehearsal, outside its steps of training."""
        drawn = self.rehearsal.drawn[stage]
        for samples, is_judge in ((drawn.own, False), (drawn.judges, True)):
            alike = (each for each in planned if (each.model == "judge") == is_judge)
            if samples and (work := next(alike, None)) and not self._samples_as_it_trains(stage):
                prompts = len(samples) * work.prompts / max(1.0, work.samples)
                lengths = [sample.length for sample in samples]
                yield replace(work, prompts=prompts, samples=len(samples), lengths=lengths, calls=1)

    def _disk(self, stage: str) -> float:
        disk, work = float(self.rehearsal.disk[stage]), self.work[stage]
        if stage == "curate":  # It writes again what ingest has read.
            disk = max(disk, self.rehearsal.disk["ingest"])
        if stage == "synthesize":
            disk += BYTES_PER_SAMPLED_TOKEN * self.workload.trace_tokens(2**31)
        is_cached = stage != "sft" and not self._samples_as_it_trains(stage)
        cached = sum(each.tokens for each in work) if is_cached else 0
        return disk + BYTES_PER_SAMPLED_TOKEN * cached

    def _timed_as(self, role: str) -> str:
        """The model that has this one's shape. One that a stage passed on needs no timing."""
        if role == "quantize" and not self.settings.quantize.enabled:
            role = "distill"
        return "base" if role == "distill" and not self.settings.distill.enabled else role

    def _pace(self, role: str) -> Pace:
        if role not in self._paces:
            if isinstance(self.rehearsal.model(role), ServedModel):
                self._paces[role] = self._served_pace(role)
            elif role == "distill" and not self.settings.distill.student:
                self._paces[role] = self._pace("base").scaled(self._pruned_share)
            else:
                self._paces[role] = self._local_pace(role)
        return self._paces[role]

    def _local_pace(self, role: str) -> Pace:
        material = self.rehearsal.material
        work = [each for calls in self.work.values() for each in calls if each.model == role]
        contexts = [each.context for each in work] or [material.prompt_tokens]
        tokens = min(LONGEST_TIMED_SAMPLE, max([2, *(max(each.cut_lengths) for each in work)]))
        short, long = (
            max(1, round(min(f(contexts), material.window - tokens))) for f in (min, max)
        )
        found = self.rehearsal.time_engine(
            role, [short, long] if long > 2 * short else [long], tokens
        )
        batch_size, workers = self.settings.runtime.batch_size, found["counts"]["workers"]
        return Pace(found["step"], found["rows"], found["prefill"], batch_size, workers)

    def _served_pace(self, role: str) -> Pace:
        """An endpoint is taken to answer each request as fast, however many are in flight."""
        at_once, rehearsal = self.settings.runtime.endpoint.concurrency, self.rehearsal
        stages = {"judge": STAGES, "labeller": ["curate"], "teacher": ["synthesize"]}.get(
            role, [role]
        )
        seconds = steps = 0.0
        for stage in stages:
            drawn = rehearsal.drawn[stage]
            if lengths := [s.length for s in (drawn.judges if role == "judge" else drawn.own)]:
                seconds += rehearsal.measured[stage].spent(
                    "judging" if role == "judge" else "sampling"
                )[0]
                steps += max(*lengths, sum(lengths) / at_once)
        return Pace(seconds / max(1.0, steps), [(0, 0.0)], 0.0, at_once)

    @cached_property
    def _pruned_share(self) -> float:
        workspace = self.rehearsal.workspace
        student, teacher = (stage_checkpoint(workspace, each) for each in ("distill", "merge"))
        return student.size() / teacher.size()
