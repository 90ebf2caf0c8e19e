"""Probes of the rl stage, its methods and its ways of selecting problems."""

from functools import partial

from nightschool.config.stages.rl_objective import METHODS

from ..inputs import GRADER, TRAIN, problem
from .training import trained

START = "artifacts/prefer/model"
SETTINGS = {
    "method": "dr_grpo",
    "learning_rate": 0.01,
    "steps": 2,
    "problems_per_step": 4,
    "rollouts": 4,
    "updates": 2,
    "max_tokens": 6,
    "dev_every": 0,
}
FIGURES = ("loss", "grad_norm", "reward", "mean_tokens", "informative")

LOGGING_REWARD = """
from pathlib import Path

def log(problem, response):
    with Path(__file__).with_name("asked.txt").open("a") as file:
        print(problem.question, file=file)
    return 0.0
"""


def _run(workspace, seed=1, **settings):
    return workspace.run("rl", seed=seed, rl=SETTINGS | settings)


def rl_result(workspace, manifest):
    return trained(manifest, FIGURES) | {"weights": workspace.weight_change("rl", START)}


def stage(workspace):
    """What all methods share: the dev checkpoint, rewards, hints, filters and the KL penalty."""
    workspace.write_model(START, variant="prefer")
    checked = _run(workspace, dev_every=1, steps=3)
    shaped = _run(
        workspace,
        length_reward=0.3,
        hints=[0.5],
        length_schedule=[4],
        keep_rollouts=3,
        filter={"low": 0.25, "high": 0.5, "rounds": 2},
        kl=0.1,
    )
    shaped = rl_result(workspace, shaped)
    workspace.write_train([row | {"answer": ""} for row in TRAIN])
    source = {"path": "data/raw", "grader": GRADER}
    data = {"sources": [source, source | {"path": "data/raw/rows.jsonl", "unlabelled": True}]}
    votes = {"majority_reward": 1.0, "cluster_reward": 0.5, "steps": 1}
    unlabelled = rl_result(workspace, workspace.run("rl", seed=1, rl=SETTINGS | votes, data=data))
    dev = {"counts": checked["counts"], "scores": checked["dev"]}
    return {"dev": dev, "shaped": shaped, "unlabelled": unlabelled}


def method(name, workspace):
    workspace.write_model(START, variant="prefer")
    return rl_result(workspace, _run(workspace, seed=2, method=name, updates=4))


def select(name, workspace):
    """The problems in the order of their use. The policy barely moves, so no method matters."""
    workspace.write_model(START, variant="prefer")
    workspace.write("rewards.py", LOGGING_REWARD)
    solved = [problem(question, "any", source="easy") for question in ("free", "gift")]
    workspace.write_train(TRAIN[:4] + solved)
    rewards = {"log": {"function": "rewards.py:log", "weight": 0.0}}
    size = {"steps": 12, "problems_per_step": 2, "rollouts": 3, "updates": 1, "max_tokens": 12}
    _run(workspace, select=name, rewards=rewards, learning_rate=1e-8, **size)
    asked = (workspace.root / "asked.txt").read_text().split()
    return {"problems": asked[:: size["rollouts"]]}


def setting(changes, workspace):
    workspace.write_model(START, variant="prefer")
    return rl_result(workspace, _run(workspace, seed=2, **changes))


def retry(workspace):
    workspace.write_model(START, variant="prefer")
    results = {}
    for name in ("hint", "scaffold", "critique"):
        sizes = {"steps": 1, "rollouts": 2, "problems_per_step": 16}
        manifest = _run(workspace, seed=2, retry={"method": name, "max_tokens": 4}, **sizes)
        results[name] = rl_result(workspace, manifest) | trained(manifest, ("rescued_groups",))
    return results


SETTINGS_OF = {
    "entropy_bonus": {"entropy_bonus": 0.5},
    "sft_term": {"sft_term": {}, "max_tokens": 16},
    "replay": {"replay": {}, "steps": 4, "rollouts": 2},
    "importance_cap": {"replay": {}, "steps": 4, "rollouts": 2, "importance_cap": 1.0},
    "asynchronous": {"asynchronous": {}},
}

PROBES = {
    "rl.retry": retry,
    **{f"rl.{name}": partial(setting, changes) for name, changes in SETTINGS_OF.items()},
    "stage rl": stage,
    **{f"rl.method {name}": partial(method, name) for name in METHODS},
    **{
        f"rl.select {name}": partial(select, name)
        for name in ("uniform", "history", "posterior", "uncertain", "bandit", "easy_to_hard")
    },
}
