"""The `long-rl` recipe against plain GRPO from the same SFT model: RL's time, and test accuracy.

The recipe should reach plain GRPO's accuracy in half its time or less, with `select` counted, and
at most 30% of its groups should be flat. Neither side checks dev. The seeds go side by side, on one
thread each, so the machine needs an idle core for each.
"""

import argparse
import json
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nightschool
from nightschool.core.records import read_manifest
from nightschool.core.timings import timing_of
from nightschool.core.workspace import Workspace

PLAIN = {
    "select.enabled": False,
    "rl": {
        "method": "grpo",
        "updates": 1,
        "learning_rate": 1e-5,
        "steps": 60,
        "problems_per_step": 8,
        "rollouts": 4,
        "max_tokens": 48,
        "dev_every": 0,
    },
}


def train(workspace: nightschool.Workspace, name: str) -> dict[str, float]:
    """Run select and rl, and copy the model to a folder of that name."""
    workspace.run("rl")
    files = Workspace(workspace.root)
    shutil.copytree(files.model("rl"), workspace.root / "models" / name)
    seconds = {stage: (timing_of(files, stage) or {})["seconds"] for stage in ("select", "rl")}
    steps = read_manifest(files.artifacts("rl"))["history"]
    flat = sum(step["flat"] * step["rollouts"] for step in steps)
    return seconds | {"flat": round(flat / sum(step["rollouts"] for step in steps), 3)}


def measure(parent: Path, seed: int) -> dict[str, Any]:
    folder = parent / f"seed-{seed}"
    workspace = nightschool.Workspace.init(folder, recipe="long-rl")
    workspace.set({"seed": seed})
    runs = {"recipe": train(workspace, "recipe")}
    workspace.set(PLAIN)
    runs["plain"] = train(workspace, "plain")

    models = {"plain": folder / "models/plain", "recipe": folder / "models/recipe", "sft": "sft"}
    scores = workspace.compare(*map(str, models.values()), split="test").models
    seconds = {name: run["select"] + run["rl"] for name, run in runs.items()}
    return {
        "seed": seed,
        **runs,
        "time_ratio": round(seconds["recipe"] / seconds["plain"], 3),
        "accuracy": {name: scores[str(model)].accuracy for name, model in models.items()},
        "against_plain_ci95": {n: scores[str(models[n])].gain_ci95 for n in ("recipe", "sft")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--folder", type=Path, help="Keep the workspaces here.")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with TemporaryDirectory() as temporary, ProcessPoolExecutor(len(options.seeds)) as workers:
        parent = (options.folder or Path(temporary)).resolve()
        for result in workers.map(partial(measure, parent), options.seeds):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
