"""Quantize the student, calibrated on the run's own chains of thought, and write it as GGUF."""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from nightschool.compression.budget import Budget
from nightschool.compression.gguf.export import export
from nightschool.compression.gguf.support import check_exportable, check_programs
from nightschool.compression.quantize import linear_widths, quantize_model
from nightschool.compression.schemes import check_widths, configured_widths
from nightschool.compression.selection import DevEvaluation, as_records, smallest
from nightschool.config.budget import BudgetSettings
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.compression import QuantizeSettings, is_k_quant, listed
from nightschool.core.console import say
from nightschool.core.errors import InputError
from nightschool.core.records import write_manifest
from nightschool.core.workspace import Workspace
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import folder_checkpoint, stage_checkpoint
from nightschool.models.device import choose_device
from nightschool.models.io import empty_model, load_model, save_model, stored_dtype
from nightschool.rollouts.judge_model import open_graders
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.training.trainer.examples import calibration_tokens


def run(
    workspace: Workspace,
    quantize: QuantizeSettings,
    budget: BudgetSettings,
    prompt: PromptSettings,
    runtime: RuntimeSettings,
) -> None:
    folder, saved = workspace.output("quantize"), workspace.model("quantize")
    student = stage_checkpoint(workspace, "distill")
    chat, dtype = load_chat(workspace.root, student, prompt), stored_dtype(student)
    if allowed := Budget.of(budget, workspace):
        key, kind = "gguf" if budget.format == "gguf" else "scheme", allowed.widest_type(student)
        say(f"{kind} is the widest type that fits the budget of {allowed}.")
        quantize = quantize.model_copy(update={key: kind})
    grid = {
        f"{scheme} {method}": (scheme, method)
        for scheme, method in product(listed(quantize.scheme), listed(quantize.method))
    }
    kinds = listed(quantize.gguf)

    # Whatever could refuse the model does so before any calibration.
    device = choose_device(runtime)
    widths = linear_widths(empty_model(student)) | configured_widths(student.text_config())
    for scheme in listed(quantize.scheme):
        check_widths(scheme, widths)
    if kinds:
        check_exportable(student)
        check_programs(kinds)
    calibration = _calibration(workspace, quantize, chat)

    with (
        open_graders(workspace, runtime) as graders,
        TemporaryDirectory(dir=workspace.scratch()) as temporary,
    ):
        dev = DevEvaluation(workspace, "quantize", quantize, prompt, runtime, graders)
        scratch, groups = Path(temporary), {}
        for name, (scheme, method) in grid.items():
            model = load_model(student, dtype=dtype)
            options = scheme, method, dtype, device, scratch
            groups[name] = quantize_model(model, chat, calibration, *options)
            save_model(model, chat, scratch / name, dtype)
            del model
        chosen, trials = next(iter(grid)), []
        if len(grid) > 1:
            trials = [dev.evaluate("unquantized", student)]
            trials += [dev.evaluate(n, folder_checkpoint(workspace, scratch / n)) for n in grid]
            chosen = smallest(trials[1:], trials[0], quantize.margin).name
        (scratch / chosen).rename(saved)
        gguf = export(student, chat, kinds, dev, saved, calibration) if kinds else {"gguf": None}

    counts = {"calibration_traces": len(calibration)}
    choice = {"candidates": as_records(trials), "chosen": chosen, "group_size": groups[chosen]}
    spent = {"budget": allowed.record(saved)} if allowed else {}
    write_manifest(folder, counts, **choice, **gguf, **spent)


def _calibration(
    workspace: Workspace, quantize: QuantizeSettings, chat: ChatFormat
) -> list[list[int]]:
    arguments = workspace.traces, chat, quantize.max_length, quantize.samples, "quantize"
    if listed(quantize.method) != ["rtn"]:
        return calibration_tokens(*arguments)
    if any(map(is_k_quant, listed(quantize.gguf))):
        try:
            return calibration_tokens(*arguments)
        except InputError:
            say("warning: no trace fits quantize.max_length, so K-quants get no importance matrix.")
    return []
