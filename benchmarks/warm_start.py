"""A warm night against a cold one, after the quickstart's task has gained 10% new problems.

A warm night's training should take at most 30% of a cold one's time, and its accuracy on the test
problems should be within 3 points. Each seed takes about 15 minutes on 2 cores.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from nightschool.core.stages import TRAINING
from nightschool.core.timings import timing_of
from nightschool.core.workspace import Workspace
from nightschool.examples.files import write_problems
from nightschool.examples.word_problems import FILES, problems


def nightschool(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-P", str(Path(sys.executable).with_name("nightschool")), *arguments]
    return subprocess.check_output(command, cwd=folder, text=True)


def sources(**caps: int) -> str:
    listed = [
        {"path": f"data/raw/{role}.jsonl", "role": role, "cap": caps.get(role)} for role in FILES
    ]
    return f"data.sources={json.dumps(listed)}"


def first_night(folder: Path, seed: int) -> None:
    """Release a champion. Few test and gate problems are asked, since nothing is measured yet."""
    folder.mkdir(parents=True)
    nightschool(folder, "init")
    quick = "evaluate.max_tokens=96", "evaluate.speed_trials=0", "quantize.gguf=null"
    few = sources(test=4, gate=48)
    nightschool(folder, "set", f"seed={seed}", "model.start=champion", few, *quick)
    night = json.loads(nightschool(folder, "nightly", "--once", "--json"))
    assert night["decision"] == "promoted", night


def second_night(folder: Path, start: str) -> dict[str, float]:
    """The seconds of each training stage. The final model is copied to a folder named `start`."""
    nightschool(folder, "set", f"model.start={start}")
    nightschool(folder, "run", "quantize")
    shutil.copytree(Workspace(folder).model("quantize"), folder / "models" / start)
    timings = {stage: timing_of(Workspace(folder), stage) or {} for stage in TRAINING}
    return {stage: each["seconds"] for stage, each in timings.items() if not each.get("disabled")}


def measure(folder: Path, seed: int, settings: list[str]) -> dict[str, Any]:
    if not folder.exists():
        first_night(folder, seed)
    new = problems("train", FILES["train"] // 10, seed=f"new problems {seed}")
    write_problems(folder / "data/raw", "train", [*problems("train", FILES["train"]), *new])
    nightschool(folder, "set", sources(), *settings)
    warm, cold = second_night(folder, "champion"), second_night(folder, "base")
    names = {"cold": "./models/base", "warm": "./models/champion", "champion": "champion"}
    printed = nightschool(folder, "compare", *names.values(), "--split", "test", "--json")
    scores = json.loads(printed)["models"]
    return {
        "seed": seed,
        "seconds": {"warm": warm, "cold": cold},
        "time_ratio": round(sum(warm.values()) / sum(cold.values()), 3),
        "accuracy": {name: scores[model]["accuracy"] for name, model in names.items()},
        "warm_against_cold_ci95": scores[names["warm"]]["gain_ci95"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, help="Keep the workspaces here.")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="For the second night.")
    options = parser.parse_args()
    runs = []
    with TemporaryDirectory() as temporary:
        for seed in options.seeds:
            folder = (options.folder or Path(temporary)) / f"seed-{seed}"
            runs.append(measure(folder, seed, options.settings))
            print(json.dumps(runs[-1]), flush=True)
    means = {name: fmean(run["accuracy"][name] for run in runs) for name in runs[0]["accuracy"]}
    print(json.dumps({"time_ratio": fmean(run["time_ratio"] for run in runs), "accuracy": means}))


if __name__ == "__main__":
    main()
