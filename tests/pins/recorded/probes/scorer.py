"""Probes of the scorer, and of each use of it."""

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.rollouts.search.verifier import Response, Verifier
from nightschool.types.message import Message

from .rl import SETTINGS as RL
from .training import TRAINING, trained

START = "artifacts/prefer/model"
SCORER = {"enabled": True, "separator": "a", "samples": 4, "max_tokens": 6, **TRAINING}
PROCESS = SCORER | {"kind": "process", "completions": 2}


def _with_scorer(workspace):
    workspace.write_model(START, variant="prefer")
    workspace.run("scorer", scorer=PROCESS)


def stage(workspace):
    workspace.write_model(START, variant="prefer")
    results = {}
    for kind in ("outcome", "pairwise", "process", "generative"):
        manifest = workspace.run("scorer", scorer=PROCESS | {"kind": kind})
        results[kind] = trained(manifest) | {"brier": manifest["held_out"]["brier"]}
    return results


def verifier(workspace):
    _with_scorer(workspace)
    scorer = stage_checkpoint(Workspace(workspace.root), "scorer")
    asked = [Response([Message("user", "jug")], "ba0a1", ended) for ended in (True, False)]
    return [
        [each.whole, *each.steps] for each in Verifier(scorer, RuntimeSettings(device="cpu"))(asked)
    ]


def search(workspace):
    _with_scorer(workspace)
    workspace.write_model("artifacts/quantize/model", variant="rl")
    strategies = ["majority", "best_of_n", "weighted_vote", "beam"]
    settings = {
        "strategies": strategies,
        "samples": 4,
        "branches": 2,
        "max_tokens": 6,
        "precision": 0.8,
    }
    figures = workspace.run("search", scorer=PROCESS, search=settings)["figures"]
    keys = "strategy", "samples", "accuracy", "mean_tokens", "chosen"
    return {
        "strategies": [[each[key] for key in keys] for each in figures["strategies"]],
        "choices": workspace.read_table("search/choices", "question response abstained"),
    }


def process_rewards(workspace):
    _with_scorer(workspace)
    results = {}
    for credit in ("pure", "progress"):
        manifest = workspace.run(
            "rl", seed=2, scorer=PROCESS, rl=RL | {"process": {"credit": credit}}
        )
        results[credit] = trained(manifest) | {"weights": workspace.weight_change("rl", START)}
    return results


def teacher(workspace):
    _with_scorer(workspace)
    search = {"scorer": "artifacts/scorer/model", "samples": 6, "branches": 2}
    settings = {"samples": 1, "min_tokens": 2, "max_tokens": 6, "search": search}
    manifest = workspace.run("synthesize", synthesize=settings)
    traces = workspace.read_table("synthesize/traces", "question response")
    return {"counts": manifest["counts"], "traces": traces}


def pairs_of_steps(workspace):
    workspace.write_model("artifacts/sft/model", variant="sft")
    manifest = workspace.run("prefer", prefer=SCORER | {"chosen": "step", "completions": 2})
    pairs = workspace.read_table("prefer/pairs", "question chosen rejected")
    return trained(manifest) | {"pairs": pairs}


PROBES = {
    "stage scorer": stage,
    "stage search": search,
    "verifier": verifier,
    "rl.process": process_rewards,
    "synthesize.search": teacher,
    "prefer.chosen step": pairs_of_steps,
}
