"""Teach a smaller model, named or cut from the policy, to follow the merged model."""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nightschool.compression.budget import Budget
from nightschool.compression.selection import DevEvaluation, as_records, best
from nightschool.compression.student import cut, rounding_of
from nightschool.compression.student_shape import StudentPlan, shape_record
from nightschool.compression.trim import TokenUse, ids_in_teacher, save_trimmed
from nightschool.config.budget import BudgetSettings
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.compression import Choosing, DistillSettings
from nightschool.core.console import say
from nightschool.core.hashing import FileHashes
from nightschool.core.records import read_record, write_manifest, write_record
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import folder_checkpoint, named_checkpoint, stage_checkpoint
from nightschool.models.device import choose_device, free_training_memory
from nightschool.models.io import save_model, stored_dtype
from nightschool.models.warm_start import STUDENT, Start
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.training.distill.methods import METHODS, DistillSetup
from nightschool.training.distributed.launch import on_ranks
from nightschool.training.distributed.ranks import broadcast, is_main_process
from nightschool.training.trainer.checkpoints import checkpoints_for, mark_complete, round_folder
from nightschool.training.trainer.lora import load_for_training
from nightschool.training.warm_start import at_warm_rate

MOST_GROWTH = 0.1
"""The share by which trimming may lengthen held-out text without a warning."""

Record = dict[str, Any]
"""What the manifest says of one trained student."""


def run(
    workspace: Workspace,
    distill: DistillSettings,
    budget: BudgetSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
    start: Start | None = None,
) -> None:
    merged = stage_checkpoint(workspace, "merge")
    first = named_checkpoint(workspace, distill.student) if distill.student else merged
    if start and start.student:
        first, distill = start.checkpoint(workspace, STUDENT), at_warm_rate(distill, start)
    setup = DistillSetup(workspace, merged, first, distill, prompt, runtime, seed, start)

    plans = _plans(setup, Budget.of(budget, workspace))[: budget.candidates]
    if len(plans) > 1:
        record = _best_on_dev(setup, plans)
    else:
        record = _train(setup, plans[0], workspace.model("distill"))
    write_manifest(workspace.output("distill"), **record)


def _plans(setup: DistillSetup, budget: Budget | None) -> list[StudentPlan]:
    if setup.is_warm:  # The student has its shape already.
        rounding = budget.rounding(setup.student) if budget else setup.settings.rounding
        return [StudentPlan(rounding=rounding)]
    if not budget:
        return [StudentPlan.of(setup.settings)]
    plans = budget.plans(setup.student, lambda: len(_token_use(setup).kept(0)))
    say(f"The budget is {budget}. The student that keeps the most is: {plans[0]}.")
    return plans


def _best_on_dev(setup: DistillSetup, plans: list[StudentPlan]) -> Record:
    """Train each student, and keep the best. After a crash, those that were finished are reused."""
    workspace, file_hash = setup.workspace, FileHashes(setup.workspace.state)
    inputs = setup.teacher.content, file_hash(workspace.traces), file_hash(workspace.split("train"))
    folders = {}
    for number, plan in enumerate(plans, start=1):
        say(f"Student {number} of {len(plans)}: {plan}.")
        folders[str(plan)] = folder = round_folder(workspace, "distill", number, *inputs)
        if not folder.exists():
            write_record(folder / "student.json", {"record": _train(setup, plan, folder / "model")})
            mark_complete(folder)
            free_training_memory()

    with open_graders(workspace, setup.runtime) as graders:
        limits = Choosing(max_tokens=setup.settings.max_tokens)
        dev = DevEvaluation(workspace, "distill", limits, setup.prompt, setup.runtime, graders)
        trials = [
            dev.evaluate(name, folder_checkpoint(workspace, folder / "model"))
            for name, folder in folders.items()
        ]
    chosen = best(trials).name
    shutil.copytree(folders[chosen] / "model", workspace.model("distill"))
    record: Record = read_record(folders[chosen] / "student.json")["record"]
    return record | {"candidates": as_records(trials), "chosen": chosen}


def _train(setup: DistillSetup, plan: StudentPlan, destination: Path) -> Record:
    workspace, runtime, teacher = setup.workspace, setup.runtime, setup.teacher
    settings = setup.settings.model_copy(update={"rounding": plan.rounding})
    with TemporaryDirectory(dir=workspace.scratch()) as scratch:
        setup, trimming = _trimmed(replace(setup, settings=settings), plan, Path(scratch))
        method, dtype = METHODS[settings.method](setup), stored_dtype(setup.student)

        def learn() -> Record:
            device = choose_device(runtime)
            student = load_for_training(setup.student, settings, runtime)
            cuts = cut(student, plan, method.calibration, device, is_main_process(), broadcast)
            inputs = teacher.content, method.material, *cuts.key
            checkpoints = checkpoints_for(workspace, "distill", runtime, *inputs)
            with rounding_of(student, plan, dtype, setup.seed, again=setup.is_warm) as callbacks:
                history = method.teach(student, checkpoints, callbacks)
            if is_main_process():
                save_model(student, method.chat, destination, dtype)
            counts = method.counts | {
                "steps": len(history),
                "layers": student.config.num_hidden_layers,
                "layers_dropped": len(cuts.dropped),
            }
            record: Record = {"counts": counts, "device": device.type, "dropped": cuts.dropped}
            if plan != StudentPlan(plan.prune):
                record["teacher"] = shape_record(teacher.text_config())
                record["student"] = shape_record(student.config.to_dict())
                record["student"]["rounding"] = plan.rounding
            return record | {"history": history}

        return on_ranks(learn, workspace, runtime) | trimming


def _trimmed(setup: DistillSetup, plan: StudentPlan, scratch: Path) -> tuple[DistillSetup, Record]:
    """The setup with the student's vocabulary trimmed, and the teacher's too if they share one."""
    source, system = setup.tokenizer_source, setup.prompt.system
    if plan.trims(setup.student):
        use, size = _token_use(setup), plan.vocabulary or 0
        kept, growth = use.kept(size), use.held_out_growth(size)
    elif setup.is_warm and (kept := ids_in_teacher(setup.student, source)):
        growth = _token_use(setup).growth(kept)
    else:
        return setup, {}
    say(f"{len(kept):,} tokens are kept, which makes held-out text {growth:.1%} longer.")
    if growth > MOST_GROWTH:
        cure = "Start from the base model" if setup.is_warm else "Keep more tokens"
        say(f"warning: new text is split in ways that the model has not learnt. {cure}.")

    student, teacher = setup.student, setup.teacher
    if not setup.is_warm:
        student = save_trimmed(student, source, system, kept, scratch / "student")
    if setup.shares_tokens and teacher == setup.student:
        teacher = student
    elif setup.shares_tokens:
        teacher = save_trimmed(teacher, source, system, kept, scratch / "teacher")
    return replace(setup, student=student, teacher=teacher), {"held_out_growth": round(growth, 4)}


def _token_use(setup: DistillSetup) -> TokenUse:
    chat = load_chat(setup.workspace.root, setup.tokenizer_source, setup.prompt)
    return TokenUse(chat, setup.conversations(chat))
