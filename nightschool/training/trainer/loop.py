"""Running any trainer: common arguments, trackers, LoRA, resuming, history and sanity checks."""

import hashlib
import math
import re
from collections.abc import Callable
from typing import Any

import torch
from transformers import GenerationConfig, PreTrainedModel, Trainer, TrainerCallback, set_seed
from transformers.integrations.integration_utils import get_available_reporting_integrations

from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import Supervised, Training
from nightschool.core.console import Advance, progress, say
from nightschool.core.errors import InputError, NightschoolError
from nightschool.models.device import (
    choose_device,
    compute_dtype,
    is_out_of_memory,
    without_cudnn_attention,
)
from nightschool.models.io import CPU
from nightschool.models.onednn import onednn_linear
from nightschool.models.shape import ModelShape
from nightschool.training.distributed.fsdp import gather, hand_over, is_sharded
from nightschool.training.distributed.ranks import broadcast, world_size
from nightschool.training.memory import TrainingMemory
from nightschool.training.trainer.checkpoints import Checkpoints
from nightschool.training.trainer.lora import Adapter
from nightschool.training.trainer.migration import resumable_by
from nightschool.training.trainer.pass_size import out_of_memory

History = list[dict[str, float]]
"""One record for each step. In RL a step may hold several updates, which are logged as one."""

_RECORDED = re.compile(
    r"grad_norm|margin|reward(_\w+)?|(dev_)?(loss|accuracy|agreement)|entropy|kl"
    "|mean_(tokens|calls|turns)|truncated|flat|undecided|informative|rollouts|sampled_tokens"
    "|(hinted|rescued)_groups|staleness"
)
"""The logged metrics that manifests keep. Timings are left out, so equal runs give equal files."""


def trackers(runtime: RuntimeSettings) -> list[str]:
    if not runtime.report_to:
        return []
    installed = get_available_reporting_integrations()
    if missing := [name for name in runtime.report_to if name not in installed]:
        raise InputError(
            f"runtime.report_to names {missing[0]}, which is not installed or is no tracker that "
            f"transformers knows. Installed here: {', '.join(installed) or 'none'}."
        )
    return list(runtime.report_to)


def arguments(
    training: Training, runtime: RuntimeSettings, seed: int, rows_per_step: int
) -> dict[str, Any]:
    """Every trainer's arguments. Trained weights are fp32, since small updates vanish in bf16."""
    device = choose_device(runtime)
    micro_batch = max(
        size for size in range(1, runtime.micro_batch_size + 1) if rows_per_step % size == 0
    )
    return {
        "seed": seed,
        "learning_rate": training.learning_rate,
        "weight_decay": training.weight_decay,
        **({"optim": "adamw_bnb_8bit"} if training.optimizer == "adamw_8bit" else {}),
        "per_device_train_batch_size": micro_batch,
        "gradient_checkpointing": runtime.gradient_checkpointing,
        "use_cpu": device.type == "cpu",
        "bf16": compute_dtype(device) == torch.bfloat16,
        "output_dir": ".",
        "save_strategy": "no",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": trackers(runtime),
        **training.trl,
    }


def one_pass(rows: int, settings: Supervised) -> dict[str, Any]:
    """Trainer arguments for a single pass over rows that already list every epoch in order."""
    return {"num_train_epochs": 1, **scheduler(rows, settings, usual_warmup=0.05)}


def scheduler(rows: int, settings: Supervised, usual_warmup: float) -> dict[str, Any]:
    """Trainer arguments for the learning rate's course over that many rows."""
    warmup = usual_warmup if settings.warmup is None else settings.warmup
    # transformers' `constant` would ignore the warm-up.
    kind = "constant_with_warmup" if settings.schedule == "constant" else settings.schedule
    # Rounded down: the first step of a warm-up has a rate of zero, and might be the only step.
    return {"lr_scheduler_type": kind, "warmup_steps": int(warmup * rows / settings.batch_size)}


def on_one_device(config: Any) -> Any:
    """Limit `config` to one GPU, or transformers would use DataParallel, which TRL refuses."""
    config._n_gpu = min(config.n_gpu, 1)
    return config


@without_cudnn_attention()
def train(
    model: PreTrainedModel,
    training: Training,
    runtime: RuntimeSettings,
    seed: int,
    build: Callable[[Any], Any],
    checkpoints: Checkpoints | None = None,
) -> History:
    """Train `model` in place, and return the history.

    `build` makes the trainer. It is given `model`, or its LoRA wrapper, or its copy to be sharded.
    """
    before = _fingerprint(model)
    set_seed(seed)
    if model.can_generate():
        # transformers refuses to save some of the sampling settings that models come with.
        bos = model.generation_config.bos_token_id
        model.generation_config = GenerationConfig(bos_token_id=bos)
    device = choose_device(runtime)
    sharded = hand_over(model) if is_sharded(training, runtime) else None
    adapter = Adapter(model, training.lora, device) if training.lora else None
    trainer = build(adapter.policy if adapter else sharded or model)
    trainer.sharded = sharded is not None
    teacher = getattr(trainer, "teacher_model", None)
    trainer.memory = TrainingMemory(
        ModelShape.of(model.config.to_dict()),
        training,
        compute_dtype(device).itemsize,
        world_size(),
        trainer.sharded,
        teacher and ModelShape.of(teacher.config.to_dict()),
    )
    if adapter and "ref" in adapter.policy.peft_config:
        # TRL copies the adapter as a reference, and `Trainer` would then resume only the copy.
        # A fresh adapter changes nothing, so the model without one is the same reference.
        adapter.policy.delete_adapter("ref")
    steps = trainer.set_initial_training_values(trainer.args, trainer.get_train_dataloader())[-1]
    resumed = None
    if checkpoints:
        trainer.args.output_dir = str(checkpoints.folder)
        trainer.add_callback(checkpoints)
        newest = checkpoints.newest()
        resumed = broadcast(newest and resumable_by(trainer.model, newest))
    steps //= int(trainer.args.logging_steps)
    with progress("training", steps) as advance, onednn_linear(sharded or model):
        trainer.add_callback(_Watch(advance))
        try:
            trainer.train(resume_from_checkpoint=str(resumed) if resumed else None)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise out_of_memory(training, runtime) from error
            raise
    trainer.accelerator.free_memory()
    trainer.optimizer = trainer.lr_scheduler = None
    if adapter:
        adapter.merge()
    if sharded is not None:
        gather(sharded, model, CPU, torch.float32)
    if _fingerprint(model) == before:
        raise UnchangedError("Training changed no weight. Raise the learning rate.")
    return history_of(trainer)


def history_of(trainer: Trainer) -> History:
    logged = (logs for logs in trainer.state.log_history if "loss" in logs)
    return [{"step": step} | _record(logs) for step, logs in enumerate(logged, start=1)]


class UnchangedError(NightschoolError):
    """Training left every weight as it was, which is a failure whatever the loss says."""


class _Watch(TrainerCallback):
    """A callback that advances the progress bar, and fails if a logged metric is not finite."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if done := state.global_step // args.logging_steps:
            say(f"Resuming after step {done} of {state.max_steps // args.logging_steps}.")
            self._advance(done)

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if "loss" not in (logs := kwargs["logs"]):
            return
        if not all(map(math.isfinite, _record(logs).values())):
            raise NightschoolError(
                f"Training diverged at step {state.global_step // args.logging_steps}: the loss or "
                "its gradient is NaN or infinite. Lower the learning rate."
            )
        shown = (f"{name} {logs[name]:.4f}" for name in ("loss", "reward") if name in logs)
        self._advance(1, ", ".join(shown))


def _record(logs: dict[str, float]) -> dict[str, float]:
    recorded = filter(_RECORDED.fullmatch, sorted(logs))
    # TRL logs a figure that is not a number as None.
    return {name: math.nan if logs[name] is None else logs[name] for name in recorded}


def _fingerprint(model: PreTrainedModel) -> str:
    content = hashlib.sha256()
    for parameter in model.parameters():
        content.update(parameter.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()
