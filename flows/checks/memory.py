"""Whether each stage fits the device, estimated from its models' config.json before any is run."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from nightschool.cluster.connection import on_other_machines
from nightschool.config.settings import Settings
from nightschool.config.stages.compression import DistillSettings, listed
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.training import Training
from nightschool.core.errors import InputError
from nightschool.core.stages import STAGES
from nightschool.evaluation.report.figures import size
from nightschool.models.shape import ModelShape
from nightschool.training.memory import TrainingMemory

from .doubt import DoubtError

CUDA_CONTEXT = 10**9
"""An allowance for CUDA's context and its libraries' workspaces."""

VLLM_WORKSPACE = 10**9
"""An allowance for the activations and CUDA graphs within vLLM's share."""

PROMPT_TOKENS = 512
"""The length that a prompt is taken to have, since the problems have not been read."""


@dataclass(frozen=True)
class Device:
    memory: int
    itemsize: int
    """The bytes of a value in its arithmetic: 2 for bf16, and 4 for fp32."""
    is_gpu: bool = False
    has_vllm: bool = False


@dataclass(frozen=True)
class Need:
    """What one part of a stage takes of the device, with one row at a time."""

    stage: str
    purpose: str
    least: int
    """The bytes that it cannot start without, however short its rows are. 0 if that is unsure."""
    most: int
    """The bytes with a row of the greatest length that the settings allow."""
    room: int
    cure: str


def check_memory(
    settings: Settings,
    device: Device,
    shape_of: Callable[[str], ModelShape],
    stages: Collection[str] = STAGES,
) -> str | None:
    """Refuse a stage that cannot start on a GPU, and doubt one that may run out of memory later."""
    names = {stage.partition("@")[0] for stage in stages}
    due = [need for need in needs(settings, device, shape_of) if need.stage in names]
    if not due:
        return None

    def told(need: Need, how: str, amount: int) -> str:
        return f"{need.stage} needs {how} {size(amount)} {need.purpose}, of {size(need.room)}."

    has = f"The device has {size(device.memory)}, and"
    for need in due:
        if device.is_gpu and need.least > need.room:
            raise InputError(f"{has} {told(need, 'at least', need.least)} {need.cure}")
    tightest = max(due, key=lambda need: need.most / max(1, need.room))
    if tightest.most > tightest.room:
        raise DoubtError(f"{has} {told(tightest, 'up to', tightest.most)} {tightest.cure}")
    return f"{size(device.memory)}, and {told(tightest, 'up to', tightest.most)}"


def needs(
    settings: Settings, device: Device, shape_of: Callable[[str], ModelShape]
) -> Iterator[Need]:
    """The needs of the enabled stages. Judges, reward models and a scorer in use are left out."""
    estimate = _Estimate(settings, device)
    base = student = shape_of(settings.model.name)
    synthesize, rl, distill = settings.synthesize, settings.rl, settings.distill
    samples_here = not on_other_machines(settings.runtime)
    if settings.difficulty.enabled and samples_here:
        yield estimate.sampling("difficulty", base, settings.difficulty.max_tokens)
    teacher = synthesize.teacher or settings.model.name
    if synthesize.enabled and samples_here and isinstance(teacher, str):
        yield estimate.sampling("synthesize", shape_of(teacher), synthesize.max_tokens)
    if synthesize.enabled and (rounds := synthesize.self_training):
        yield estimate.training("synthesize", Training(lora=rounds.lora), base, rounds.max_length)
    if settings.sft.enabled:
        yield estimate.training("sft", settings.sft, base, settings.sft.max_length)
    if settings.prefer.enabled:
        prefer = settings.prefer
        yield estimate.training("prefer", prefer, base, prefer.max_length, sequences=2)
    if settings.select.enabled and samples_here:
        yield estimate.sampling("select", base, settings.select.max_tokens)
    if (scorer := settings.scorer).enabled:
        shape = shape_of(scorer.model) if scorer.model else base
        sequences = 2 if scorer.kind == "pairwise" else 1
        yield estimate.training("scorer", scorer, shape, scorer.max_length, sequences=sequences)
    if rl.enabled:
        # An adapter's reference is the model without it.
        reference = 4 * base.weights if rl.keeps_reference and not rl.lora else 0
        yield estimate.training("rl", rl, base, PROMPT_TOKENS + rl.max_tokens, beside=reference)
        if device.has_vllm and not settings.runtime.vllm.server:
            yield from estimate.colocated("rl", rl, base, beside=reference)
    if distill.enabled:
        student = shape_of(distill.student) if distill.student else base.pruned(distill.prune)
        if settings.budget.size:  # At worst its student is uncut, and trains with a rounding.
            distill = distill.model_copy(update={"rounding": "Q4_0"})
        teacher_shape = None if distill.method == "text" else base
        yield estimate.training("distill", distill, student, distill.max_length, teacher_shape)
        if device.has_vllm and distill.method == "on_policy":
            held = device.itemsize * base.weights
            yield from estimate.colocated("distill", distill, student, beside=held)
    if settings.quantize.enabled:
        yield estimate.calibration(student)
    if samples_here:
        yield estimate.sampling("evaluate", base, settings.evaluate.max_tokens)


class _Estimate:
    def __init__(self, settings: Settings, device: Device) -> None:
        self.settings, self.device, self.vllm = settings, device, settings.runtime.vllm
        self.room = device.memory - CUDA_CONTEXT * device.is_gpu

    def sampling(self, stage: str, model: ModelShape, max_tokens: int) -> Need:
        if not self.device.has_vllm:
            weights, cache = self._served(model, max_tokens)
            cure = "Use a smaller model, or fewer max_tokens."
            return Need(
                stage, "to sample", weights * model.is_exact, weights + cache, self.room, cure
            )
        cure = "Raise runtime.vllm.memory or tensor_parallel, or use a smaller model."
        return self._in_vllm(
            stage, model, max_tokens, self.vllm.memory, cure, self.vllm.tensor_parallel
        )

    def training(
        self,
        stage: str,
        training: Training,
        model: ModelShape,
        tokens: int,
        teacher: ModelShape | None = None,
        *,
        sequences: int = 1,
        beside: int = 0,
    ) -> Need:
        memory = self._memory(training, model, teacher)
        beside += self.device.itemsize * teacher.weights if teacher else 0
        loading = 4 * model.weights * memory.sharded  # Each rank loads the whole model first.
        least = beside + max(loading, memory.weights + memory.gradients + memory.optimizer)
        most = max(least, beside + memory.total(sequences, tokens, checkpointing=True))
        room = self.room if self.device.is_gpu else self.room // memory.ranks
        section = "synthesize.self_training" if stage == "synthesize" else stage
        if not training.lora:
            shard = "shard it (docs/distributed-training.md)"
            cure = f"Set {section}.lora, {shard}, or use a smaller model."
        elif training.lora.frozen_bits > 4:
            cure = f"Set {section}.lora.frozen_bits=4, or use a smaller model."
        else:
            cure = "Allow fewer tokens, or use a smaller model."
        return Need(stage, "to train", least * model.is_exact, most, room, cure)

    def colocated(
        self, stage: str, training: RlSettings | DistillSettings, model: ModelShape, beside: int
    ) -> Iterator[Need]:
        """vLLM sleeps through training passes, but samples beside the weights and the optimiser."""
        share, memory = self.vllm.rollout_memory, self._memory(training, model)
        cure = "Raise runtime.vllm.rollout_memory, or set runtime.engine=torch."
        yield self._in_vllm(stage, model, training.max_tokens, share, cure)
        held = memory.weights + memory.optimizer + beside + int(share * self.device.memory)
        cure = "Lower runtime.vllm.rollout_memory, or set runtime.engine=torch."
        purpose = "for vLLM beside the trainer"
        yield Need(stage, purpose, held * model.is_exact, held, self.room, cure)

    def calibration(self, model: ModelShape) -> Need:
        """llm-compressor holds the embeddings and one layer in fp32, beside each method's own."""
        quantize, width, inner = self.settings.quantize, model.width, model.inner_width
        layer = (model.weights - model.embedding_weights) // max(1, model.layers)
        hessians = (4 + 2 * model.experts) * width**2 + (3 + model.experts) * inner**2
        values = {
            "rtn": 0,
            "gptq": hessians + inner * (2 * width + 3 * quantize.max_length),
            "awq": layer + 2 * width * quantize.samples * quantize.max_length,
        }
        most = 4 * (model.head_weights + layer + max(values[m] for m in listed(quantize.method)))
        cure = "Lower quantize.samples or max_length, or set quantize.method=rtn."
        return Need("quantize", "to calibrate", 0, most, self.room, cure)

    def _memory(
        self, training: Training, model: ModelShape, teacher: ModelShape | None = None
    ) -> TrainingMemory:
        ranks = self.settings.runtime.training
        sharded = ranks.sharding == "fsdp" and ranks.processes > 1 and not training.lora
        itemsize = self.device.itemsize
        return TrainingMemory(model, training, itemsize, ranks.processes, sharded, teacher)

    def _served(self, model: ModelShape, max_tokens: int) -> tuple[int, int]:
        """The bytes of the model's weights, and of one sample's KV cache."""
        cache = model.kv_cache_values(PROMPT_TOKENS + max_tokens)
        return self.device.itemsize * model.weights, self.device.itemsize * cache

    def _in_vllm(
        self, stage: str, model: ModelShape, max_tokens: int, share: float, cure: str, gpus: int = 1
    ) -> Need:
        weights, cache = (each // gpus for each in self._served(model, max_tokens))
        most, room = weights + cache + VLLM_WORKSPACE, int(share * self.device.memory)
        return Need(stage, "within vLLM's share", weights * model.is_exact, most, room, cure)
