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
from nightschool.evaluation.evaluate import evaluate_policy
from nightschool.evaluation.scaling import scaling_curves
from nightschool.evaluation.scores import Answer
from nightschool.evaluation.speed import speed
from nightschool.grading.graders import Graders
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import GgufFile, Policy, open_policy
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

    def answer_all(
        policy: Policy[Request], graders: Graders, table: str
    ) -> tuple[Sequence[Answer], dict[str, Any]]:
        answers = [
            answer
            for split, problems in splits.items()
            for answer in evaluate_policy(policy, graders, problems, split, evaluate, seed)
        ]
        write_rows(folder / table, answers, ANSWERS)
        return answers, {**policy.sampled_with(), "speed": speed(policy, answers, evaluate, seed)}

    with open_graders(workspace, runtime) as graders:
        with open_policy(workspace, checkpoint, prompt, runtime) as policy:
            answers, details = answer_all(policy, graders, "answers.parquet")
            details["scaling"] = scaling_curves(policy, graders, splits["test"], evaluate, seed)
            details["prompt"] = {"system": policy.renderer.system, "tools": policy.renderer.schemas}

        if (file := workspace.model(item) / GGUF).is_file():
            problems = [*splits["test"], *splits["benchmark"]]
            gguf = GgufFile(file, checkpoint, problems, evaluate.max_tokens)
            details["gguf"] = {"bytes": gguf.size(), "evaluated": bool(llama_server_version())}
            if details["gguf"]["evaluated"]:
                with open_policy(workspace, gguf, prompt, runtime) as policy:
                    details["gguf"] |= answer_all(policy, graders, "gguf.parquet")[1]
            else:
                say(f"{GGUF} is not evaluated, because llama-server is not on the PATH.")

    counts = {
        "problems": len(answers),
        "correct": sum(answer["correct"] for answer in answers),
        "grader_failures": sum(answer["grader_failed"] for answer in answers),
    }
    write_manifest(folder, counts, bytes=checkpoint.size(), **details)
