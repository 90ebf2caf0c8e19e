"""What the operations give. Each is the object that its command prints with `--json`."""

from typing import Any, Literal

from .record import Record


class Samples(Record):
    generated: int
    reused: int


class RunResult(Record):
    ran: list[str]
    cached: list[str]
    """The stages that were up to date, restored or kept."""
    samples: dict[str, Samples]


class StageStatus(Record):
    name: str
    state: Literal["cached", "stale", "waiting", "running", "disabled"]
    why: str
    seconds: float | None
    estimated_from: Literal["rehearsal", "earlier run"] | None


class Status(Record):
    stages: list[StageStatus]


class Figures(Record):
    """One model's figures. It has one of `accuracy`, `agreement` and `loss_per_byte`."""

    n: int
    accuracy: float
    agreement: float
    loss_per_byte: float
    loss_per_token: float
    ci95: list[float]
    gain_ci95: list[float]
    mean_score: float
    mean_score_ci95: list[float]
    format_rate: float
    truncated_rate: float
    mean_tokens: float
    mean_calls: float
    mean_turns: float
    grader_failures: int
    environment_failures: int
    prompts_too_long: int
    bytes: int
    model_labelled: "Figures | None"
    demonstrations: "Figures | None"


class GgufFigures(Figures):
    type: str
    bits_per_weight: float
    evaluated: bool
    dev: Figures | None


class BaselineFigures(Figures):
    served: bool
    final_gain_ci95: list[float]
    dev: Figures | None
    benchmarks: dict[str, Figures]


class Audit(Figures):
    attempt: str


class Speed(Record):
    tokens_per_second: float
    engine: str
    machine: str


class ModelTiming(Record):
    """Each figure also has its least and greatest value in a trial, under its key and `_range`."""

    seconds_per_answer: float
    tokens_per_answer: float
    tokens_per_second: float | None
    throughput: float | None
    speed_up: float | None
    """Of a whole answer. Like the two other ratios, it is against the first model."""
    tokens_per_second_ratio: float | None
    throughput_ratio: float | None
    engine: str


class Timing(Record):
    trials: int
    interleaved: bool
    questions: int
    batch: int
    batch_tokens: int
    machine: str
    models: dict[str, ModelTiming]


class Budget(Record):
    bytes: int
    format: Literal["gguf", "safetensors"]
    used: int
    teacher: dict[str, Any]
    student: dict[str, Any]
    held_out_growth: float | None
    before: str
    after: str | None
    dev: Figures | None
    """Those of `after`, with `gain_ci95` against `before`."""


class Metrics(Record):
    """The contents of reports/metrics.json."""

    models: dict[str, Figures]
    """On the test split."""
    dev: dict[str, Figures]
    benchmarks: dict[str, dict[str, Figures]]
    baselines: dict[str, BaselineFigures]
    gguf: GgufFigures | None
    audit: Audit | None
    speed: dict[str, Speed]
    scaling: dict[str, dict[str, Any]]
    scorer: dict[str, Any]
    search: dict[str, Any]
    timing: Timing | None
    budget: Budget | None


class Failure(Record):
    """A group of wrong answers that have the same reason."""

    reason: str
    count: int


class Needs(Record):
    seconds: float
    peak_bytes: int
    gpu_bytes: int | None
    disk_bytes: int
    paid_tokens: int
    most_paid_tokens: int


class StageNeeds(Needs):
    name: str


class Estimate(Needs):
    stages: list[StageNeeds]
    warnings: list[str]


class Night(Record):
    decision: Literal["promoted", "rejected", "unchanged"]
    why: str
    champion: str | None
    """The id of the champion after the decision."""


class Release(Record):
    id: str
    state: Literal["champion", "earlier", "rolled back"]
    created: str
    why: str
    gate: Figures
    test: Figures
    gguf: dict[str, Any] | None
    tried: dict[str, Any]


class Decision(Record):
    at: str
    decision: Literal["promoted", "rejected"]
    why: str


class Releases(Record):
    champion: str | None
    releases: list[Release]
    """Newest first."""
    decision: Decision | None
    """The gate's last one."""


class Pulled(Record):
    release: str
    files: list[str]
    """Each file's path within the folder."""


class Freed(Record):
    bytes: int
    kinds: dict[str, int]
    """The bytes of each kind of garbage."""


class GradedResponse(Record):
    response: str
    extracted: str | None
    reason: str | None


class Flip(Record):
    """A problem that exactly one of two models got right."""

    id: str
    source: str
    question: str
    answer: str
    change: Literal["won", "lost"]
    first: GradedResponse
    other: GradedResponse


class Comparison(Record):
    split: str
    models: dict[str, Figures]
    """By reference, with `gain_ci95` against the first."""
    flipped: dict[str, list[Flip]]
    warnings: list[str]
    timing: Timing | None


class SweepRun(Record):
    name: str
    settings: dict[str, Any]
    model: str
    ran: list[str]
    dev: Figures | None
    """None if the run failed."""
    gain_ci95: list[float] | None
    """Against the best run."""
    error: str | None


class Sweep(Record):
    runs: list[SweepRun]
    """The best first."""
    measure: str
    best: str
    too_close: list[str]
    """The other runs that dev cannot tell from the best."""


class Reply(Record):
    model: str
    response: str
    finish: Literal["stop", "length"]
    confidence: float | None
    """Only after a search, as is `abstained`."""
    abstained: bool | None


class Answer(Record):
    """What became of one row of a file. It has either a `response` or an `error`."""

    file: str
    line: int
    id: str | None
    question: str | None
    response: str | None
    extracted: str | None
    finish: Literal["stop", "length"] | None
    reference: str | None
    correct: bool | None
    reason: str | None
    error: str | None
    confidence: float | None
    """Only after a search, as is `abstained`."""
    abstained: bool | None
