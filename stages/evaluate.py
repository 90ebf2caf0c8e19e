"""Ask one model every dev, test and benchmark problem. All get the same prompt and grader."""

from itertools import chain
from typing import Any

from nightschool.config.endpoint import ServedModel
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import EvaluateSettings, baseline_name
from nightschool.core.console import say
from nightschool.core.records import write_manifest
from nightschool.core.spool import Spool
from nightschool.core.text import excerpt
from nightschool.core.workspace import GGUF, Workspace
from nightschool.data.tables import stream_problems
from nightschool.engines.llama_cpp import llama_server_version
from nightschool.evaluation.evaluator import Evaluator
from nightschool.evaluation.scaling import scaling_curves
from nightschool.evaluation.scores import answer_counts
from nightschool.evaluation.stored_answers import GGUF_TABLES
from nightschool.models.checkpoint import Checkpoint, named_checkpoint, stage_checkpoint
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import GgufFile
from nightschool.rollouts.verdict_cache import VerdictCache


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

    with open_graders(workspace, runtime) as graders:
        evaluator = Evaluator(workspace, splits, graders, evaluate, prompt, seed, runtime, cache)
        with evaluator.evaluated(checkpoint, folder) as (policy, answers, details):
            test = splits["test"]
            details["scaling"] = scaling_curves(policy, graders, test, evaluate, seed, cache)
            details["prompt"] = {"system": policy.renderer.system, "tools": policy.renderer.schemas}

        if (workspace.model(item) / GGUF).is_file():
            details["gguf"] = _gguf(evaluator, item, checkpoint)
        if item == "base" and evaluate.baselines:
            numbered = enumerate(evaluate.baselines, start=1)
            details["baselines"] = [_baseline(evaluator, *each) for each in numbered]

    write_manifest(folder, answer_counts(answers), bytes=checkpoint.size(), **details)


def _gguf(evaluator: Evaluator, item: str, source: Checkpoint) -> dict[str, Any]:
    workspace = evaluator.workspace
    problems = Spool(workspace.scratch(), chain(*evaluator.splits.values()))
    gguf = GgufFile(workspace.model(item) / GGUF, source, problems, evaluator.settings.max_tokens)
    if not (llama_server_version() or all(each.is_demonstration for each in problems)):
        say(f"{GGUF} is not evaluated, because llama-server is not on the PATH.")
        return {"bytes": gguf.size(), "evaluated": False}
    with evaluator.evaluated(gguf, workspace.output(f"evaluate@{item}"), GGUF_TABLES) as result:
        return {"bytes": gguf.size(), "evaluated": True, **result.details}


def _baseline(evaluator: Evaluator, number: int, baseline: str | ServedModel) -> dict[str, Any]:
    """Its folder is named by its number, since its name may be any text."""
    workspace, name, folder = evaluator.workspace, baseline_name(baseline), f"baselines/{number}"
    say(f"Evaluating the baseline {excerpt(name)}")
    model = named_checkpoint(workspace, baseline) if isinstance(baseline, str) else baseline
    with evaluator.evaluated(model, workspace.output("evaluate@base") / folder) as result:
        size = {"bytes": model.size()} if isinstance(model, Checkpoint) else {}
        return {"name": name, "folder": folder, "served": not size, **size, **result.details}
