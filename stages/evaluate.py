"""Ask one model every test and benchmark problem. All models get the same prompt and grader."""

from collections.abc import Sequence
from typing import Any

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.sampling import EvaluateSettings
from nightschool.core.console import say
from nightschool.core.records import write_manifest
from nightschool.core.workspace import GGUF, Workspace
from nightschool.data.tables import ANSWERS, read_problems, write_rows
from nightschool.engines.llama_cpp import llama_server_version
from nightschool.evaluation.evaluate import examine
from nightschool.evaluation.scaling import scaling_curves
from nightschool.evaluation.scores import Answer
from nightschool.evaluation.speed import speed
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.rollouts.gguf import gguf_policy
from nightschool.rollouts.policy import BasePolicy, Policy
from nightschool.types.sampling import Request


def run(
    workspace: Workspace,
    item: str,
    evaluate: EvaluateSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
) -> None:
    checkpoint = stage_checkpoint(workspace, item)
    splits = {name: read_problems(workspace.split(name)) for name in ("test", "benchmark")}
    folder = workspace.output(f"evaluate@{item}")

    def sit(solver: BasePolicy[Request], table: str) -> tuple[Sequence[Answer], dict[str, Any]]:
        answers = [
            answer
            for split, problems in splits.items()
            for answer in examine(solver, problems, split, evaluate, seed)
        ]
        write_rows(folder / table, answers, ANSWERS)
        return answers, {**solver.sampled_with, "speed": speed(solver, answers, evaluate, seed)}

    solver = Policy(workspace, checkpoint, prompt, runtime)
    answers, details = sit(solver, "answers.parquet")
    details["scaling"] = scaling_curves(solver, splits["test"], evaluate, seed)
    chat = solver.chat
    details["prompt"] = {"system": chat.system, "tools": chat.schemas}
    del solver  # Its engine gives the device's memory back.

    if (file := workspace.model(item) / GGUF).is_file():
        details["gguf"] = {"bytes": file.stat().st_size, "evaluated": bool(llama_server_version())}
        if details["gguf"]["evaluated"]:
            asked = [*splits["test"], *splits["benchmark"]]
            with gguf_policy(workspace, file, chat, runtime, asked, evaluate.max_tokens) as served:
                details["gguf"] |= sit(served, "gguf.parquet")[1]
        else:
            say(f"{GGUF} is not evaluated, because llama-server is not on the PATH.")

    counts = {
        "problems": len(answers),
        "correct": sum(answer["correct"] for answer in answers),
        "grader_failures": sum(answer["grader_failed"] for answer in answers),
    }
    write_manifest(folder, counts, bytes=checkpoint.size(), **details)
