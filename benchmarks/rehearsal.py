"""How long `nightschool rehearse` takes on a recipe, and how near it comes to the run that follows.

The rehearsal of the quickstart should take at most 4 minutes on 2 idle cores, and its estimate
should be within a factor of 1.5.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from nightschool.core.stages import STAGES
from nightschool.core.timings import timing_of
from nightschool.core.workspace import Workspace


def timed(folder: Path, *arguments: str) -> tuple[str, float]:
    started = time.monotonic()
    command = [str(Path(sys.executable).with_name("nightschool")), *arguments]
    return subprocess.check_output(command, cwd=folder, text=True), time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="?", default="quickstart")
    recipe = parser.parse_args().recipe
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        timed(folder, "init", "--recipe", recipe)
        printed, rehearsal = timed(folder, "rehearse", "--json")
        _, run = timed(folder, "run")
        taken = {stage: timing_of(Workspace(folder), stage) or {} for stage in STAGES}
    estimate = json.loads(printed)
    figures = {
        "stages": {
            each["name"]: {"estimated_s": each["seconds"], "run_s": taken[each["name"]]["seconds"]}
            for each in estimate["stages"]
            if taken.get(each["name"])
        },
        "rehearsal_s": round(rehearsal),
        "estimated_s": round(estimate["seconds"]),
        "run_s": round(run),
        "ratio": round(estimate["seconds"] / run, 2),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
