"""Blend the RL policy with an earlier model, at the weight that does best on dev."""

from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from nightschool.chat_format import ChatFormat
from nightschool.config.compression import MergeSettings
from nightschool.config.general import PromptSettings, RuntimeSettings
from nightschool.config.sampling import Decoding
from nightschool.data.tables import read_problems
from nightschool.engines.choice import sampled_with
from nightschool.manifest import write_manifest
from nightschool.models.checkpoint import folder_checkpoint, pass_on, stage_checkpoint
from nightschool.models.folder import save_model, stored_dtype
from nightschool.models.merging import merge_models
from nightschool.progress import say
from nightschool.solver import Solver
from nightschool.workspace import Workspace


def run(
    workspace: Workspace,
    merge: MergeSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
) -> None:
    folder = workspace.output("merge")
    policy, partner, base = (stage_checkpoint(workspace, s) for s in ("rl", merge.partner, "base"))
    if policy.content == partner.content:
        say(f"The policy is the {merge.partner} model itself, so there is nothing to merge.")
        pass_on(workspace, "merge", policy)
        write_manifest(folder, {"candidates": 0})
        return
    chat = ChatFormat.load(policy, prompt.system)
    dev = read_problems(workspace.split("dev"))
    greedy = Decoding(temperature=0.0, max_tokens=merge.max_tokens)

    candidates = []
    with TemporaryDirectory(dir=workspace.scratch()) as name:
        scratch = Path(name)
        for weight in dict.fromkeys(merge.weights):
            model = merge_models(policy, partner, base, weight, merge, seed, scratch)
            save_model(model, chat, scratch / str(weight), stored_dtype(policy))
            del model
            saved = folder_checkpoint(workspace, scratch / str(weight))
            # The solver is not kept, so its engine's memory is free for the next candidate.
            groups = Solver(workspace, saved, prompt, runtime).attempt(
                dev, greedy, seed, lenient=True
            )
            accuracy = fmean(group[0].verdict.correct for group in groups)
            length = fmean(len(group[0].sample.tokens) for group in groups)
            candidates.append({"weight": weight, "dev_accuracy": accuracy, "mean_tokens": length})
        best = max(candidates, key=lambda each: (each["dev_accuracy"], -each["mean_tokens"]))
        (scratch / str(best["weight"])).rename(workspace.model("merge"))

    counts = {"candidates": len(candidates), "dev_problems": len(dev)}
    choice = {"weight": best["weight"], "candidates": candidates}
    write_manifest(folder, counts, **choice, **sampled_with(runtime))
