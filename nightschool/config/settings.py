"""Reading and validating params.yaml, with a plain message for each mistake in it."""

import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nightschool.config.base import Section
from nightschool.config.budget import BudgetSettings
from nightschool.config.general import ModelSettings, PromptSettings, Seed
from nightschool.config.implied import with_implied
from nightschool.config.lengths import with_lengths
from nightschool.config.nightly import NightlySettings, ReleaseSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.compression import DistillSettings, MergeSettings, QuantizeSettings
from nightschool.config.stages.curate import CurateSettings
from nightschool.config.stages.data import DataSettings
from nightschool.config.stages.environment_faults import environment_faults
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.sampling import (
    DifficultySettings,
    EvaluateSettings,
    SelectSettings,
    SynthesizeSettings,
)
from nightschool.config.stages.scorer import ScorerSettings, SearchSettings
from nightschool.config.stages.scorer_faults import scorer_faults
from nightschool.config.stages.training import PreferSettings, SftSettings
from nightschool.config.suggestions import suggestion
from nightschool.config.yaml import read_yaml
from nightschool.core.errors import InputError
from nightschool.core.stages import MODELS, TRAINING


class Settings(Section):
    """The whole of params.yaml."""

    seed: Seed = 0
    """The seed of all sampling and training. It has no effect on the splits."""
    model: ModelSettings = ModelSettings()
    """The model that training starts from."""
    prompt: PromptSettings = PromptSettings()
    """What every model is given beside the question."""
    data: DataSettings = DataSettings()
    """The ingest stage reads problems from files, S3 or the Hugging Face hub. See docs/data.md."""
    curate: CurateSettings = CurateSettings()
    """The curate stage drops copies, and divides the problems into train, dev, gate and test. See
    docs/curation.md."""
    difficulty: DifficultySettings = DifficultySettings()
    """The difficulty stage measures the base model's pass rate on each training problem, and gives
    the problem a route: `easy`, `learnable` or `hard`. See docs/methods.md#difficulty."""
    synthesize: SynthesizeSettings = SynthesizeSettings()
    """The synthesize stage gives each training problem one trace, a right chain of thought, from
    its worked solution or from a teacher. See docs/methods.md#synthesize."""
    sft: SftSettings = SftSettings()
    """The sft stage fine-tunes the base model on the traces."""
    prefer: PreferSettings = PreferSettings()
    """The prefer stage trains the SFT model by DPO, on pairs of a better and a worse response. See
    docs/methods.md#prefer."""
    select: SelectSettings = SelectSettings()
    """The select stage measures each training problem's pass rate under the model that RL starts
    from. `rl.routes` and `rl.select` then go by those. See docs/methods.md#select."""
    scorer: ScorerSettings = ScorerSettings()
    """The scorer stage trains a verifier or a reward model, for RL and for search. See
    docs/scorer.md."""
    rl: RlSettings = RlSettings()
    """The rl stage trains the model by reinforcement learning, with rewards from the grader. See
    docs/rl.md."""
    merge: MergeSettings = MergeSettings()
    """The merge stage merges the RL policy with other models. Of the candidates within `margin` of
    the most accurate on dev, it keeps the one with the shortest answers. See
    docs/compression.md#merge."""
    distill: DistillSettings = DistillSettings()
    """The distill stage trains a smaller student to follow the merged model, its teacher. See
    docs/compression.md#distill."""
    quantize: QuantizeSettings = QuantizeSettings()
    """The quantize stage stores the student in fewer bits. Of several candidates, it keeps the
    smallest within `margin` of the unquantized student on dev. See docs/compression.md#quantize."""
    budget: BudgetSettings = BudgetSettings()
    """A size for the final model. Distill and quantize then choose the trimming, the pruning and
    the type themselves. See docs/compression.md#a-size-budget."""
    evaluate: EvaluateSettings = EvaluateSettings()
    """The evaluate stage asks each model the test and benchmark problems. The gate samples its
    answers with the same settings, and `nightschool ask` uses `max_tokens`. See
    docs/evaluation.md."""
    search: SearchSettings = SearchSettings()
    """The search stage has the final model choose among its samples with the scorer. It picks a
    strategy and a threshold on dev, for `ask --search` and `serve --search`. See docs/search.md."""
    runtime: RuntimeSettings = RuntimeSettings()
    """Where and how the work runs. Changing these settings reruns no stage."""
    release: ReleaseSettings = ReleaseSettings()
    """Which model is released, where to and on what conditions. Changing these settings reruns no
    stage. See docs/releases.md."""
    nightly: NightlySettings = NightlySettings()
    """The schedule of `nightschool nightly`. Changing these settings reruns no stage. See
    docs/nightly.md."""

    def enabled(self, stage: str) -> bool:
        """Whether a stage does its work. `evaluate@rl` does so when `rl` does."""
        return getattr(getattr(self, stage.rpartition("@")[2], None), "enabled", True)

    @property
    def final_model(self) -> str:
        """The last enabled stage that makes a model, or `base` if there is none."""
        return [*filter(self.enabled, MODELS)][-1]

    def switch_of(self, stage: str) -> str:
        """The section whose `enabled` keeps a disabled stage from its work."""
        served = {"select": "rl", "search": "scorer"}.get(stage)
        return served if served and not self.enabled(served) else stage.rpartition("@")[2]


def read_params(path: Path, *, keep_comments: bool = False) -> Any:
    """The values of params.yaml. An empty file is refused, since a failed write leaves one."""
    values = read_yaml(path, keep_comments=keep_comments)
    if values is None:
        raise InputError(
            f"{path.name} holds no settings. Put back a copy, as `git restore {path.name}` does. "
            "If you do want every default, write `seed: 0` in it."
        )
    return values


def read_settings(path: Path) -> Settings:
    return parse_whole(read_params(path), path.name)


def read_section(path: Path, name: str) -> Settings:
    """Read only the section `name`. The others take their defaults, even if they are invalid."""
    values = read_params(path)
    return parse_settings({name: values.get(name) if isinstance(values, dict) else None}, path.name)


def parse_whole(values: object, origin: str) -> Settings:
    """Validate each section of params.yaml, and then that the sections agree with each other."""
    settings = with_implied(parse_settings(with_lengths(values), origin))
    if faults := [
        *_disagreements(settings),
        *scorer_faults(settings),
        *environment_faults(settings),
    ]:
        raise _to_correct(origin, faults)
    return settings


def parse_settings(values: object, origin: str) -> Settings:
    """Validate the sections that are given, without checking that they agree with each other."""
    if values is None:
        values = {}
    if not isinstance(values, dict):
        raise InputError(f"{origin} must hold sections such as `model:` and `sft:`.")
    # A section whose every line is commented out reads as null.
    sections = {
        name: value
        for name, value in values.items()
        if value is not None or name not in Settings.model_fields
    }
    try:
        return Settings.model_validate(sections)
    except ValidationError as error:
        raise _to_correct(origin, [_describe(fault) for fault in error.errors()]) from None


def _to_correct(origin: str, faults: list[str]) -> InputError:
    return InputError("\n  ".join([f"{origin} has settings to correct:", *faults]))


def _disagreements(settings: Settings) -> Iterator[str]:
    rl, ranks = settings.rl, settings.runtime.training
    if ranks.sharding == "fsdp" and ranks.processes > 1:
        for name in TRAINING:
            stage = getattr(settings, name)
            if stage.enabled and stage.optimizer == "adamw_8bit" and not stage.lora:
                yield f"fsdp cannot shard the 8-bit state of {name}.optimizer. Use adamw, or ddp."
    distill, size = settings.distill, settings.budget.size
    if size and not settings.quantize.enabled:
        yield "budget.size is the size of what quantize writes, so enable quantize."
    is_nf4 = distill.enabled and distill.lora and distill.lora.frozen_bits == 4
    if is_nf4 and (size or distill.rounding):
        yield (
            "distill.rounding and budget.size round the student's own weights, which "
            "distill.lora.frozen_bits=4 replaces. Set it to 16."
        )
    if not rl.enabled:
        return
    if rl.asynchronous and settings.runtime.vllm.server:
        yield "Each worker of rl.asynchronous samples by itself, so remove runtime.vllm.server."
    unlabelled = [
        each.path for each in settings.data.sources if each.unlabelled and not each.teacher
    ]
    if unlabelled and not rl.learns_without_answers:
        yield (
            f"{unlabelled[0]} is unlabelled, and nothing would train on it. Set "
            "rl.majority_reward, rl.cluster_reward or rl.rewards, or give the source a teacher."
        )
    if rl.votes and not unlabelled:
        yield (
            "rl.majority_reward and rl.cluster_reward are for problems without answers, and no "
            "source is unlabelled."
        )
    if unlabelled and "learnable" not in rl.routes:
        yield "A problem without an answer counts as learnable, so rl.routes must include that."
    if rl.economy_reward and not settings.prompt.tools:
        yield "rl.economy_reward counts calls to tools, and prompt.tools offers none."
    select = settings.select
    if rl.select == "easy_to_hard" and not (settings.difficulty.enabled or select.enabled):
        yield "rl.select=easy_to_hard goes by measured pass rates, so enable difficulty or select."
    if select.enabled and select.samples == 1 and {*rl.routes} == {"learnable"} and not unlabelled:
        yield (
            "With select.samples=1 every problem is easy or hard, and rl.routes has only "
            "learnable. Raise select.samples, or add a route."
        )


def _describe(fault: ErrorDetails) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"{key} is not a setting. {suggestion(Settings, fault['loc'])}"
    if fault["type"] == "missing":
        return f"{key} is required."
    if fault["type"] == "value_error":
        return f"{key}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}."
    wanted = fault["msg"].removeprefix("Input ")
    if fault["type"] == "model_type":
        wanted = "should be a section of `key: value` lines"
    return f"{key} is {reprlib.repr(fault['input'])}, and {wanted[0].lower()}{wanted[1:]}."
