"""Ask one model every dev, test and benchmark problem. All get the same prompt and grader."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from nightschool.config.endpoint import ServedModel
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import EvaluateSettings, baseline_name
from nightschool.core.console import say
from nightschool.core.records import read_record, write_manifest
from nightschool.core.spool import Spool
from nightschool.core.stages import TIMED_AGAINST
from nightschool.core.text import excerpt
from nightschool.core.workspace import GGUF, Workspace
from nightschool.data.tables import stream_problems
from nightschool.engines.llama_cpp import llama_server_version
from nightschool.evaluation.evaluator import Evaluator
from nightschool.evaluation.scaling import scaling_curves
from nightschool.evaluation.scores import answer_counts
from nightschool.evaluation.stored_answers import GGUF_TABLES
from nightschool.evaluation.timing import PromptedModel, Timer
from nightschool.evaluation.trials import speed_of
from nightschool.models.checkpoint import Checkpoint, named_checkpoint, stage_checkpoint
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.policy import GgufFile
from nightschool.rollouts.verdict_cache import VerdictCache
from nightschool.types.problem import Problem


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
    gguf = _gguf_file(workspace, item, checkpoint, splits, evaluate.max_tokens)

    # The final form of the model is timed against the base model, and others alone or not at all.
    # A Ray pool holds one model at a time, on machines that may differ, so it compares none.
    is_final = TIMED_AGAINST in read_record(workspace.pin(f"evaluate@{item}"))["inputs"]
    answered = any(not each.is_demonstration for each in splits["test"])
    compared = None
    if is_final and answered and not runtime.ray_address:
        compared = gguf if gguf and llama_server_version() else checkpoint
    like_base = evaluate.speed_trials and not is_final and _has_base_shape(workspace, item)

    with open_graders(workspace, runtime) as graders:
        evaluator = Evaluator(workspace, splits, graders, evaluate, prompt, seed, runtime, cache)
        alone = compared is not checkpoint and not like_base
        with evaluator.evaluated(checkpoint, folder, timed=alone) as (policy, answers, details):
            test = splits["test"]
            details["scaling"] = scaling_curves(policy, graders, test, evaluate, seed, cache)
            details["prompt"] = {"system": policy.renderer.system, "tools": policy.renderer.schemas}

        if gguf:
            details["gguf"] = _gguf(evaluator, item, gguf, timed=compared is not gguf)
        if item == "base" and evaluate.baselines:
            numbered = enumerate(evaluate.baselines, start=1)
            details["baselines"] = [_baseline(evaluator, *each) for each in numbered]

    if like_base:
        details["same_shape_as"] = "base"
    if compared:
        name, own = ("gguf", details["gguf"]) if compared is gguf else (item, details)
        timer, base = Timer(workspace, evaluate, seed, runtime), stage_checkpoint(workspace, "base")
        if timing := timer.remembered(base, name, PromptedModel(compared, prompt), splits["test"]):
            details["timing"], own["speed"] = timing, speed_of(timing, name)
    write_manifest(folder, answer_counts(answers), bytes=checkpoint.size(), **details)


def _has_base_shape(workspace: Workspace, item: str) -> bool:
    """Whether the model does the base model's arithmetic for a token, and so is as fast."""
    if item in ("base", "distill", "quantize"):
        return False
    return "quantization_config" not in stage_checkpoint(workspace, "base").config()


def _gguf_file(
    workspace: Workspace,
    item: str,
    source: Checkpoint,
    splits: Mapping[str, Sequence[Problem]],
    max_tokens: int,
) -> GgufFile | None:
    if not (path := workspace.model(item) / GGUF).is_file():
        return None
    return GgufFile(path, source, Spool(workspace.scratch(), chain(*splits.values())), max_tokens)


def _gguf(evaluator: Evaluator, item: str, gguf: GgufFile, *, timed: bool) -> dict[str, Any]:
    if not (llama_server_version() or all(each.is_demonstration for each in gguf.problems)):
        say(f"{GGUF} is not evaluated, because llama-server is not on the PATH.")
        return {"bytes": gguf.size(), "evaluated": False}
    folder = evaluator.workspace.output(f"evaluate@{item}")
    with evaluator.evaluated(gguf, folder, GGUF_TABLES, timed=timed) as result:
        return {"bytes": gguf.size(), "evaluated": True, **result.details}


def _baseline(evaluator: Evaluator, number: int, baseline: str | ServedModel) -> dict[str, Any]:
    """Its folder is named by its number, since its name may be any text."""
    workspace, name, folder = evaluator.workspace, baseline_name(baseline), f"baselines/{number}"
    say(f"Evaluating the baseline {excerpt(name)}")
    model = named_checkpoint(workspace, baseline) if isinstance(baseline, str) else baseline
    with evaluator.evaluated(model, workspace.output("evaluate@base") / folder) as result:
        size = {"bytes": model.size()} if isinstance(model, Checkpoint) else {}
        return {"name": name, "folder": folder, "served": not size, **size, **result.details}
