"""Reinforce the rollouts that the grader accepts."""

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.rl import RlSettings
from nightschool.core.console import say
from nightschool.core.hashing import file_hash
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.data.tables import problem_row, read_problems
from nightschool.data.training_set import TrainingSet
from nightschool.engines.choose_local_engine import choose_engine
from nightschool.models.checkpoint import pass_on, stage_checkpoint
from nightschool.models.device import choose_device
from nightschool.models.io import save_model, stored_dtype
from nightschool.models.warm_start import Start
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.training.distributed.launch import on_ranks
from nightschool.training.distributed.ranks import is_main_process
from nightschool.training.rl.custom_rewards import check_unedited
from nightschool.training.rl.metrics import write_health
from nightschool.training.rl.problems import read_rl_problems
from nightschool.training.rl.rollout_engine import choose_rollout_engine
from nightschool.training.rl.train import RlResult, train_rl
from nightschool.training.trainer.checkpoints import checkpoints_for
from nightschool.training.trainer.loop import UnchangedError
from nightschool.training.trainer.lora import load_for_training
from nightschool.training.warm_start import warm_rl
from nightschool.types.measure import by_measure


def run(
    workspace: Workspace,
    rl: RlSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
    start: Start | None = None,
) -> None:
    check_unedited(workspace, rl.plugins)
    train_set = read_rl_problems(workspace, rl)
    if start:
        train_set, rl = warm_rl(train_set, rl, TrainingSet.of(workspace, start))
    dev = read_problems(workspace.split("dev"))
    dev = next((part for measure, part in by_measure(dev).items() if measure.is_share), [])
    given = stage_checkpoint(workspace, "prefer")
    chat = load_chat(workspace.root, given, prompt)
    rows = [problem_row(problem) for problem in (*train_set.problems, *dev)]
    inputs: tuple[object, ...] = given.content, rows, train_set.measured, train_set.traces
    inputs += (file_hash(workspace.traces),) if rl.sft_term else ()
    inputs += (stage_checkpoint(workspace, "scorer").content,) if rl.uses_scorer else ()
    checkpoints = checkpoints_for(workspace, "rl", runtime, inputs)
    graders = open_graders(workspace, runtime)

    def learn() -> tuple[RlResult, str, str]:
        engine = choose_rollout_engine(runtime)
        if engine != choose_engine(runtime):
            say("vLLM takes new weights only on a GPU, so the embedded engine draws the rollouts.")
        model = load_for_training(given, rl, runtime)
        try:
            with graders:
                result = train_rl(
                    model, chat, train_set, graders, workspace, rl, runtime, seed, checkpoints, dev
                )
        except UnchangedError as error:
            if not start:
                raise
            # A champion may well solve all of so few problems, which is no reason to lose a night.
            result = RlResult([], [], 0, [str(error)])
            say(f"warning: {error}")
        if result.kept_step and is_main_process():
            save_model(model, chat, workspace.model("rl"), stored_dtype(given))
        return result, engine, choose_device(runtime).type

    result, engine, device = on_ranks(learn, workspace, runtime)
    folder = workspace.output("rl")
    if not result.kept_step:
        pass_on(workspace, "rl", given)
    write_health(folder / "health.csv", result.history)
    counts = {"problems": len(train_set.problems), "steps": rl.steps, "kept_step": result.kept_step}
    for name in ("rollouts", "sampled_tokens"):
        counts[name] = round(sum(step[name] for step in result.history))
    write_manifest(folder, counts, engine=engine, device=device, **vars(result))
