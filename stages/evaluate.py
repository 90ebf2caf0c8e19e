"""Ask one model every dev, test and benchmark problem. All get the same prompt and grader."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import EvaluateSettings
from nightschool.core.console import say
from nightschool.core.records import write_manifest
from nightschool.core.spool import Spool
from nightschool.core.workspace import GGUF, Workspace
from nightschool.data.tables import ANSWERS, stream_problems, write_rows
from nightschool.engines.llama_cpp import llama_server_version
from nightschool.evaluation.evaluate import answering, evaluate_policy, score_demonstrations
from nightschool.evaluation.scaling import scaling_curves
from nightschool.evaluation.scores import Answer, answer_counts
from nightschool.evaluation.speed import speed
from nightschool.evaluation.stored_answers import GGUF_TABLES, MODEL_TABLES, Tables, stored_answers
from nightschool.grading.graders import Graders
from nightschool.models.checkpoint import Checkpoint, stage_checkpoint
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import GgufFile, Policy, open_policy
from nightschool.rollouts.verdict_cache import VerdictCache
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
    splits = {
        name: Spool(workspace.scratch(), stream_problems(workspace.split(name)))
        for name in ("dev", "test", "benchmark")
    }
    folder = workspace.output(f"evaluate@{item}")
    cache = VerdictCache.of(workspace, f"evaluate@{item}")

    @contextmanager
    def evaluated(
        model: Checkpoint | GgufFile, graders: Graders, tables: Tables
    ) -> Iterator[tuple[Policy[Request], list[Answer], dict[str, Any]]]:
        """Write the model's tables. Yield its open policy, its answers and how they were got."""
        losses = {
            split: score_demonstrations(workspace, model, prompt, runtime, part, split)
            for split, part in splits.items()
        }
        with open_policy(workspace, model, prompt, runtime) as policy:
            rollouts = answering(policy, graders, evaluate, seed, cache)
            # Each split is sampled by itself, so that no test problem shares a batch with dev's.
            for table, held in ((tables.dev, ["dev"]), (tables.answers, ["test", "benchmark"])):
                sampled = (evaluate_policy(rollouts, splits[split], split) for split in held)
                write_rows(folder / table, chain(*map(losses.__getitem__, held), *sampled), ANSWERS)
            answers = stored_answers(folder / tables.answers)
            runs = isinstance(model, Checkpoint) or llama_server_version()
            details = policy.sampled_with() if runs else {}
            pace = speed(policy, answers, evaluate, seed) if runs else None
            yield policy, answers, {**details, "speed": pace}

    with open_graders(workspace, runtime) as graders:
        with evaluated(checkpoint, graders, MODEL_TABLES) as (policy, answers, details):
            test = splits["test"]
            details["scaling"] = scaling_curves(policy, graders, test, evaluate, seed, cache)
            details["prompt"] = {"system": policy.renderer.system, "tools": policy.renderer.schemas}

        if (file := workspace.model(item) / GGUF).is_file():
            problems = Spool(workspace.scratch(), chain(*splits.values()))
            gguf = GgufFile(file, checkpoint, problems, evaluate.max_tokens)
            can = bool(llama_server_version()) or all(each.is_demonstration for each in problems)
            details["gguf"] = {"bytes": gguf.size(), "evaluated": can}
            if can:
                with evaluated(gguf, graders, GGUF_TABLES) as (_, _, its_details):
                    details["gguf"] |= its_details
            else:
                say(f"{GGUF} is not evaluated, because llama-server is not on the PATH.")

    write_manifest(folder, answer_counts(answers), bytes=checkpoint.size(), **details)
