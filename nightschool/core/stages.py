"""The stage table: what each stage reads, starts from and is pinned by. dvc.yaml must agree."""

from dataclasses import dataclass

from nightschool.core.versions import Part


@dataclass(frozen=True)
class Stage(Part):
    name: str
    settings: tuple[str, ...]
    """The sections of params.yaml that it reads, and that its `run` function therefore takes."""
    inputs: tuple[str, ...]
    """The files and folders under artifacts/ that it reads, beside its pin."""
    parent: str | None = None
    """For a stage that makes a model: the model it starts from, and passes on when disabled."""
    grades: tuple[str, ...] = ()
    """The splits whose problems it may hand to their graders."""
    suite: str | None = None
    """The list in expectations.yaml that it checks its table against."""
    since_format: int = 1
    """The format of dvc.yaml that introduced it."""

    @property
    def module(self) -> str:
        """Its module in stages/. Every `evaluate@…` has the same one, and so the same version."""
        return self.name.partition("@")[0]


SPLITS = ("train", "dev", "gate", "test", "benchmark")

_TRAIN, _DEV = "curate/train.parquet", "curate/dev.parquet"
_DIFFICULTY, _TRACES = "difficulty/difficulty.parquet", "synthesize/traces.parquet"
SELECT_HASH = "select/table.hash"
"""The hash of select's table, by which later stages depend on it. It is empty while select is
disabled: a Parquet file names the library that wrote it, and so has no constant bytes."""
SCORER_READY = "scorer/ready"
"""An empty file, which only puts rl after the scorer. RL's pin says whether it uses the scorer, and
what that is made from, so a scorer that RL does not use never retrains it."""

_MODEL_LIBRARIES = ("compressed-tensors", "tokenizers", "torch", "transformers")
_TRAINING_LIBRARIES = (*_MODEL_LIBRARIES, "datasets", "peft", "trl")

_FRAMED = "A reply is trained with what its chat template writes around it."
_PROMPTED = "A chat template that ignores the system role, or plain text, gets the whole prompt."

_DATA_AND_TRAINING = (
    Stage(
        "ingest",
        settings=("data",),
        inputs=(),
        grades=SPLITS,
        libraries=("chardet", "datasets", "openpyxl"),
        changes=("A row's system message, earlier turns, options and context join its problem.",),
    ),
    Stage(
        "curate",
        settings=("curate",),
        inputs=("ingest/problems.parquet",),
        grades=SPLITS,
        suite="problems",
        changes=(
            "The graders are audited with answers that solve nothing.",
            "Copies are found among conversations.",
        ),
        libraries=("datasketch", "great-expectations"),
    ),
    Stage(
        "difficulty",
        settings=("difficulty", "prompt", "seed"),
        inputs=("base/model", _TRAIN),
        grades=("train",),
        suite="difficulty",
        changes=(_PROMPTED,),
        libraries=("great-expectations",),
    ),
    Stage(
        "synthesize",
        settings=("synthesize", "prompt", "seed"),
        inputs=(_TRAIN, _DIFFICULTY),
        grades=("train",),
        suite="traces",
        changes=("A trace keeps its whole conversation.",),
        libraries=("great-expectations",),
    ),
    Stage(
        "sft",
        settings=("sft", "prompt", "seed"),
        inputs=("base/model", _TRACES),
        parent="base",
        changes=(_FRAMED,),
        libraries=_TRAINING_LIBRARIES,
    ),
    Stage(
        "prefer",
        settings=("prefer", "prompt", "seed"),
        inputs=("sft/model", _TRAIN, _DIFFICULTY),
        parent="sft",
        grades=("train",),
        libraries=(*_TRAINING_LIBRARIES, "chardet", "openpyxl"),
        since_format=2,
        changes=(
            "A special token inside a response no longer joins the text around it.",
            "A pair keeps its own system message, and what its chat template writes around it.",
        ),
    ),
    Stage(
        "select",
        settings=("select", "prompt", "seed"),
        inputs=("prefer/model", _TRAIN),
        grades=("train",),
        since_format=4,
    ),
    Stage(
        "scorer",
        settings=("scorer", "prompt", "seed"),
        inputs=("prefer/model", _TRAIN, _DEV),
        grades=("train", "dev"),
        libraries=(*_TRAINING_LIBRARIES, "chardet", "openpyxl"),
        since_format=5,
    ),
    Stage(
        "rl",
        settings=("rl", "prompt", "seed"),
        inputs=("prefer/model", _TRAIN, _DEV, _DIFFICULTY, SELECT_HASH, SCORER_READY, _TRACES),
        parent="prefer",
        changes=(_PROMPTED,),
        grades=("train", "dev"),
        libraries=_TRAINING_LIBRARIES,
    ),
    Stage(
        "merge",
        settings=("merge", "prompt", "seed"),
        inputs=("base/model", "sft/model", "prefer/model", "rl/model", _DEV),
        parent="rl",
        changes=("A candidate's mean score, with partial credit, must be within the margin too.",),
        grades=("dev",),
        libraries=(*_MODEL_LIBRARIES, "mergekit"),
    ),
    Stage(
        "distill",
        settings=("distill", "budget", "prompt", "seed"),
        inputs=("merge/model", _TRAIN, _TRACES),
        parent="merge",
        changes=(_FRAMED,),
        grades=("train",),
        libraries=_TRAINING_LIBRARIES,
    ),
    Stage(
        "quantize",
        settings=("quantize", "budget", "prompt"),
        inputs=("distill/model", _TRACES, _DEV),
        parent="distill",
        changes=(_FRAMED,),
        grades=("dev",),
        libraries=(*_MODEL_LIBRARIES, "datasets", "llmcompressor"),
    ),
)

MODELS = ("base", *(stage.name for stage in _DATA_AND_TRAINING if stage.parent))
"""Every model of a run, each after its parent."""

TRAINING = ("sft", "prefer", "scorer", "rl", "distill")
"""The stages that train a model, in the order in which they run."""

OPTIONAL = ("select", "scorer", "search")
"""The stages that make no policy, and that do nothing at all while they are disabled."""

ANSWERS_DEV = "Each model answers the dev problems too."
"""A change to evaluate that leaves the gate's decisions as they were."""

IMAGES = "the images"
"""An input of ingest, which it has only if the base model reads images."""

TIMED_AGAINST = "the base model that it is timed against"
"""An input in the pin of the final model's evaluation, and of no other stage."""

_EVALUATIONS = tuple(
    Stage(
        f"evaluate@{model}",
        settings=("evaluate", "prompt", "seed"),
        inputs=(f"{model}/model", _DEV, "curate/test.parquet", "curate/benchmark.parquet"),
        grades=("dev", "test", "benchmark"),
        changes=(
            "Each answer keeps its grader and score, and whether its prompt was too long.",
            ANSWERS_DEV,
        ),
    )
    for model in MODELS
)

_SEARCH = Stage(
    "search",
    settings=("search", "prompt", "seed"),
    inputs=("scorer/manifest.json", "quantize/model", _DEV, "curate/test.parquet"),
    grades=("dev", "test"),
    since_format=5,
)

_REPORT = Stage(
    "report",
    changes=(
        "It gives the audit's best score, and says when its headline is a GGUF file's.",
        "It gives the mean score, each grader's own figures and the count of overlong prompts.",
        "It gives dev figures, baselines, SFT's dev checks and the failures by their reason.",
        "It gives the time of a whole answer, the throughput under load, and a budget's cost.",
        "It gives the scorer's figures, and what searching and abstaining gain.",
    ),
    settings=("model",),
    inputs=(
        *(f"{stage.name}/manifest.json" for stage in _DATA_AND_TRAINING),
        _TRAIN,
        _DIFFICULTY,
        SELECT_HASH,
        *(f"evaluate/{model}" for model in MODELS),
        "search/manifest.json",
    ),
)

STAGES = {stage.name: stage for stage in (*_DATA_AND_TRAINING, *_EVALUATIONS, _SEARCH, _REPORT)}
"""Our own stages, in the order in which they run. `pin` writes their pins, and has none itself."""


def lineage(model: str) -> list[str]:
    """The stages that lead from the base model to `model`, in order."""
    parent = STAGES[model].parent if model in STAGES else None
    return [*lineage(parent), model] if parent else []
