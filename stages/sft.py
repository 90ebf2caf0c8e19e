"""Fine-tune the base model, or the champion, on the chains of thought."""

from contextlib import nullcontext

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import SftSettings
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.tables import read_problems
from nightschool.data.training_set import TrainingSet
from nightschool.models.device import choose_device
from nightschool.models.io import save_model, stored_dtype
from nightschool.models.warm_start import Start, starting_checkpoint
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.training.dev_checks import DevChecks, DevSet
from nightschool.training.distributed.launch import on_ranks
from nightschool.training.distributed.ranks import is_main_process
from nightschool.training.sft import fine_tune
from nightschool.training.tower import training_the_tower
from nightschool.training.trainer.checkpoints import checkpoints_for
from nightschool.training.trainer.examples import fitting_examples
from nightschool.training.trainer.loop import History
from nightschool.training.trainer.lora import load_for_training
from nightschool.training.warm_start import at_warm_rate


def run(
    workspace: Workspace,
    sft: SftSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
    start: Start | None = None,
) -> None:
    base = starting_checkpoint(workspace, start)
    if start and start.policy:
        sft = at_warm_rate(sft, start)
    chat = load_chat(workspace.root, base, prompt)
    chosen = TrainingSet.of(workspace, start)
    examples = fitting_examples(chosen.traces(), chat, sft.max_length, "sft", workspace.scratch())
    inputs: list[object] = [base.content, examples]
    checks = None
    if sft.dev_every:
        graders = open_graders(workspace, runtime)
        dev = DevSet.of(read_problems(workspace.split("dev")), chat, graders, sft)
        checks = DevChecks(dev, chat, graders, sft, runtime)
        inputs.append(dev.key())
    checkpoints = checkpoints_for(workspace, "sft", runtime, *inputs)

    def learn() -> tuple[History, dict[str, int], str]:
        model = load_for_training(base, sft, runtime)
        with training_the_tower(model) if sft.train_tower else nullcontext():
            history = fine_tune(
                model, chat, examples, sft, runtime, seed, checkpoints=checkpoints, checks=checks
            )
        if is_main_process():
            save_model(model, chat, workspace.model("sft"), stored_dtype(base))
        kept = {"kept_step": checks.kept_step} if checks else {}
        return history, kept, choose_device(runtime).type

    history, kept, device = on_ranks(learn, workspace, runtime)
    too_long = chosen.count_traces() - examples.traces
    counts = {"traces": examples.traces, "too_long": too_long, "steps": len(history), **kept}
    write_manifest(workspace.output("sft"), counts, device=device, history=history, **kept)
