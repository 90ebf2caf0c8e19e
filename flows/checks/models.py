"""Faults of later stages that can be found before hours go into the earlier ones."""

from nightschool.compression.bpe import check_trimmable
from nightschool.compression.budget import Budget
from nightschool.compression.gguf.support import (
    check_exportable,
    check_programs,
    check_prunable,
    check_spacing,
)
from nightschool.compression.merge_partners import check_partner
from nightschool.compression.schemes import check_widths, configured_widths
from nightschool.compression.student_shape import (
    StudentPlan,
    can_drop_layers,
    check_rounding,
    narrowed_width,
)
from nightschool.config.settings import Settings
from nightschool.config.stages.compression import DistillSettings, listed
from nightschool.config.stages.rl import AddedReward
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.plugins import load_plugin
from nightschool.core.stages import TRAINING
from nightschool.core.workspace import Workspace
from nightschool.models.base_model import base_checkpoint
from nightschool.models.checkpoint import Checkpoint, named_checkpoint
from nightschool.models.vocabulary import check_student

from .images import check_images, warn_of_blind_rewards


def check_before(stage: str, workspace: Workspace, settings: Settings) -> None:
    if stage in ("difficulty", "synthesize", "sft", "prefer", "select", "scorer", "rl"):
        check_models(workspace, settings)
    _warn_of_rounding(stage, workspace, settings)
    if stage == "rl" and settings.rl.enabled:
        warn_of_blind_rewards(workspace, settings)
    if stage == "distill":
        _warn_of_another_grid(settings)
    if stage == "sft" and settings.rl.enabled:
        _check_rl_problems(workspace, settings)
    if stage == "sft":
        from .templates import check_conversations  # Slow to import.

        check_conversations(workspace, settings)
    if stage in ("sft", "prefer", "scorer"):
        check_given_rows(workspace, settings)


def _check_rl_problems(workspace: Workspace, settings: Settings) -> None:
    """Refuse what would leave RL without problems, as far as that is known before sft."""
    from nightschool.data.difficulty import ROUTES  # Slow to import.
    from nightschool.training.rl.problems import read_rl_problems

    any_route = {"routes": [*ROUTES]} if settings.select.enabled else {}
    read_rl_problems(workspace, settings.rl.model_copy(update=any_route), "difficulty")


def check_given_rows(workspace: Workspace, settings: Settings) -> None:
    """Refuse preference pairs and labelled responses whose questions are held out.

    This is also checked after each run, because a new gate problem makes neither stage stale.
    """
    pairs = settings.prefer.pairs if settings.prefer.enabled else None
    labels = settings.scorer.labels if settings.scorer.enabled else None
    if not (pairs or labels):
        return
    from nightschool.data.curation.preferences import check_not_held_out  # Slow to import.
    from nightschool.data.ingest.labelled_responses import read_labelled
    from nightschool.data.ingest.preferences import read_preferences

    if pairs:
        prompts = (each.messages for each in read_preferences(workspace.root, pairs))
        check_not_held_out(workspace, pairs, prompts, "pairs")
    if labels:
        prompts = (each.messages for each in read_labelled(workspace.root, settings.scorer))
        check_not_held_out(workspace, labels, prompts, "labels")


def check_models(workspace: Workspace, settings: Settings) -> None:
    from .templates import chat_formats  # Slow to import.

    check_images(workspace, settings)
    chat_formats(workspace, settings)
    model = named_checkpoint(workspace, settings.model.name)
    _check_adapters(workspace, settings, model)
    if settings.rl.enabled:
        for reward in settings.rl.rewards.values():
            _check_reward(workspace, reward)
    if settings.merge.enabled:
        for name in settings.merge.outsiders():
            partner = named_checkpoint(workspace, name)
            check_partner(partner, model)
            partner.weights()
    budget = Budget.of(settings.budget, workspace, model)
    if settings.distill.enabled:
        model = _student(workspace, settings.distill, model)
        _check_plan(model, StudentPlan.of(settings.distill))
    if budget and settings.distill.enabled:
        budget.plans(model, lambda: 0)  # How many tokens training needs is not yet known.
    elif budget:
        budget.widest_type(model)
    if settings.quantize.enabled:
        for scheme in listed(settings.quantize.scheme):
            check_widths(scheme, configured_widths(model.text_config()))
        if "awq" in listed(settings.quantize.method):
            _check_awq(model)
        if settings.quantize.gguf:
            _check_gguf(workspace, settings, model)


def _check_gguf(workspace: Workspace, settings: Settings, student: Checkpoint) -> None:
    distill = settings.distill
    check_exportable(student)
    check_programs(listed(settings.quantize.gguf))
    if distill.enabled and StudentPlan.of(distill).prune:
        check_prunable(student)
    has_own_template = distill.enabled and distill.student and distill.method == "text"
    chat_source = student if has_own_template else base_checkpoint(workspace, settings)
    check_spacing(chat_source, settings.prompt.system)


def _check_adapters(workspace: Workspace, settings: Settings, base: Checkpoint) -> None:
    sections = {name: getattr(settings, name) for name in TRAINING if settings.enabled(name)}
    if rounds := settings.synthesize.self_training:
        sections["synthesize.self_training"] = rounds
    for name, section in sections.items():
        if (lora := section.lora) and (lora.targets or lora.dropout):
            from nightschool.training.trainer.lora import check_adapter  # This imports torch.

            own = {"distill": settings.distill.student, "scorer": settings.scorer.model}.get(name)
            check_adapter(named_checkpoint(workspace, own) if own else base, lora, name)


def _check_awq(model: Checkpoint) -> None:
    from nightschool.compression.awq import awq_mappings  # These import torch.
    from nightschool.models.io import empty_model

    awq_mappings(empty_model(model))


def _warn_of_rounding(stage: str, workspace: Workspace, settings: Settings) -> None:
    """Warn, before the stage that would first train it, that a model is quantized."""
    first = next((name for name in TRAINING if name != "scorer" and settings.enabled(name)), None)
    name = settings.model.name if stage == first else None
    if stage == "distill" and settings.distill.enabled:
        name = settings.distill.student or name
    if name and named_checkpoint(workspace, name).config().get("quantization_config"):
        say(
            f"{name} is quantized, so {stage} starts from its rounded weights, and saves a model "
            "of full size. Name the unquantized model instead, if you have it."
        )


def _warn_of_another_grid(settings: Settings) -> None:
    distill, quantize = settings.distill, settings.quantize
    schemes = listed(quantize.scheme) if "rtn" in listed(quantize.method) else []
    written = [*schemes, *listed(quantize.gguf)] if quantize.enabled else []
    if distill.enabled and (rounding := distill.rounding) and rounding not in written:
        cure = "gguf=Q4_0" if rounding == "Q4_0" else f"scheme={rounding} and quantize.method=rtn"
        say(
            f"warning: the student trains with the rounding of {rounding}, which quantize does not "
            f"write. Set quantize.{cure}, or distill.rounding=null."
        )


def _check_reward(workspace: Workspace, reward: AddedReward) -> None:
    if reward.function:
        load_plugin(workspace.root, reward.function)
    if not reward.model:
        return
    model = named_checkpoint(workspace, reward.model)
    kinds = model.config().get("architectures") or []
    if kinds and not any(kind.endswith("ForSequenceClassification") for kind in kinds):
        raise InputError(
            f"{model.location} is a {kinds[0]}, and no reward model. In rl.rewards, name a "
            "sequence classifier with one output, as TRL's RewardTrainer saves."
        )
    model.weights()


def _check_plan(model: Checkpoint, plan: StudentPlan) -> None:
    if plan.prune and not can_drop_layers(model.text_config()):
        raise InputError(
            f"{model.location} is multimodal, or has layers of several shapes, and cannot be "
            "pruned. Name a distill.student, or set distill.enabled=false."
        )
    if plan.prune_width:
        narrowed_width(model.text_config(), plan.prune_width)
    if plan.trims(model):
        check_trimmable(model)
    if plan.rounding:
        check_rounding(model, plan.rounding)


def _student(workspace: Workspace, distill: DistillSettings, base: Checkpoint) -> Checkpoint:
    """The model whose shape and tokenizer the student will have."""
    if not distill.student:
        return base
    student = named_checkpoint(workspace, distill.student)
    if distill.method != "text":
        check_student(student, base)
    student.weights()
    return student
