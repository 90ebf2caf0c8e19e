"""Merge the RL policy with other models, and keep the briefest that is as right on dev."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from nightschool.compression.merge import merge_models
from nightschool.compression.merge_partners import check_partner, partner_checkpoint
from nightschool.compression.selection import DevEvaluation, as_records, briefest
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.compression import MergeSettings
from nightschool.config.stages.merge_grid import MergeCandidate, merge_grid
from nightschool.core.console import say
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.engines.choose_engine import EngineReuse, sampled_with
from nightschool.models.checkpoint import folder_checkpoint, pass_on, stage_checkpoint
from nightschool.models.io import save_model, stored_dtype
from nightschool.models.warm_start import Start, starting_checkpoint
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.tools.chat_template import load_chat

UNMERGED = "unmerged"


def run(
    workspace: Workspace,
    merge: MergeSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
    start: Start | None = None,
) -> None:
    folder = workspace.output("merge")
    policy, base = stage_checkpoint(workspace, "rl"), starting_checkpoint(workspace, start)
    models = {name: partner_checkpoint(workspace, name) for g in merge.groups() for name in g}
    models["base"] = base  # In a warm start, a merge with the base model would undo earlier nights.
    for name in merge.outsiders():
        check_partner(models[name], base)
    grid = [
        candidate
        for candidate in merge_grid(merge)
        if any(models[name].content != policy.content for name in candidate.partners)
    ]
    if not grid:
        say("Each merge would be the policy itself, so it is passed on.")
        pass_on(workspace, "merge", policy)
        write_manifest(folder, {"candidates": 0}, candidates=[], chosen=UNMERGED)
        return

    chat = load_chat(workspace.root, policy, prompt)

    def write(candidate: MergeCandidate, destination: Path) -> None:
        partners = [models[name] for name in candidate.partners]
        merged = merge_models(policy, partners, base, candidate, seed)
        save_model(merged, chat, destination, stored_dtype(policy))

    with (
        open_graders(workspace, runtime) as graders,
        TemporaryDirectory(dir=workspace.scratch()) as scratch,
    ):
        dev = DevEvaluation(workspace, "merge", merge, prompt, runtime, graders, EngineReuse())
        trials = [dev.evaluate(UNMERGED, policy)]
        latest, leader, leading = Path(scratch, "latest"), Path(scratch, "leader"), UNMERGED
        for candidate in grid:
            write(candidate, latest)
            trials.append(dev.evaluate(candidate.name, folder_checkpoint(workspace, latest)))
            if briefest(trials, merge.margin).name == candidate.name:
                shutil.rmtree(leader, ignore_errors=True)
                latest.rename(leader)
                leading = candidate.name
            else:
                shutil.rmtree(latest)
        chosen = briefest(trials, merge.margin).name
        if chosen == UNMERGED:
            pass_on(workspace, "merge", policy)
        elif chosen == leading:
            leader.rename(workspace.model("merge"))
        else:  # A more accurate candidate has since put the leader outside the margin.
            write(next(each for each in grid if each.name == chosen), workspace.model("merge"))

    counts = {"candidates": len(trials), "dev_problems": len(dev.problems)}
    choice = {"candidates": as_records(trials), "chosen": chosen}
    write_manifest(folder, counts, **choice, **sampled_with(runtime))
