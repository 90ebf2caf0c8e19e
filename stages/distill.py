"""Teach a smaller model, named or pruned from the policy, to follow the merged model."""

import torch

from nightschool.compression.prune import drop_layers, prune
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.compression import DistillSettings
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import named_checkpoint, stage_checkpoint
from nightschool.models.device import choose_device
from nightschool.models.io import save_model, stored_dtype
from nightschool.models.warm_start import STUDENT, Start
from nightschool.training.distill.methods import METHODS, DistillSetup
from nightschool.training.distributed.launch import on_ranks
from nightschool.training.distributed.ranks import broadcast, is_main_process
from nightschool.training.trainer.checkpoints import checkpoints_for
from nightschool.training.trainer.loop import History
from nightschool.training.trainer.lora import load_for_training
from nightschool.training.warm_start import at_warm_rate


def run(
    workspace: Workspace,
    distill: DistillSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
    start: Start | None = None,
) -> None:
    merged = stage_checkpoint(workspace, "merge")
    given = named_checkpoint(workspace, distill.student) if distill.student else None
    if start and start.student:
        given, distill = start.checkpoint(workspace, STUDENT), at_warm_rate(distill, start)
    first = given or merged
    setup = DistillSetup(workspace, merged, first, distill, prompt, runtime, seed, start)
    method = METHODS[distill.method](setup)

    def learn() -> tuple[History, list[int], int, str]:
        device = choose_device(runtime)
        student, dropped = load_for_training(first, distill, runtime), []
        if not given and is_main_process():
            torch.nn.Module.to(student, device)
            dropped = prune(student, distill.prune, method.calibration)
            student.cpu()  # Under LoRA, only a narrower copy of it goes to the device.
        if (dropped := broadcast(dropped)) and not is_main_process():
            drop_layers(student, dropped)
        inputs = merged.content, method.material, dropped
        history = method.teach(student, checkpoints_for(workspace, "distill", runtime, *inputs))
        if is_main_process():
            save_model(student, method.chat, workspace.model("distill"), stored_dtype(first))
        return history, dropped, student.config.num_hidden_layers, device.type

    history, dropped, layers, device = on_ranks(learn, workspace, runtime)
    counts = method.counts | {
        "steps": len(history),
        "layers": layers,
        "layers_dropped": len(dropped),
    }
    write_manifest(
        workspace.output("distill"), counts, device=device, dropped=dropped, history=history
    )
