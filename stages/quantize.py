"""Quantize the student, calibrated on the run's own chains of thought."""

from nightschool.chat_format import ChatFormat
from nightschool.config.compression import QuantizeSettings
from nightschool.config.general import PromptSettings, RuntimeSettings
from nightschool.data.tables import read_rows
from nightschool.manifest import write_manifest
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.models.device import choose_device
from nightschool.models.folder import load_model, save_model, stored_dtype
from nightschool.models.quantization import quantize_model
from nightschool.training.examples import encode
from nightschool.workspace import Workspace


def run(
    workspace: Workspace,
    quantize: QuantizeSettings,
    prompt: PromptSettings,
    runtime: RuntimeSettings,
) -> None:
    student = stage_checkpoint(workspace, "distill")
    chat = ChatFormat.load(student, prompt.system)
    # The traces are in order of id, so the first of them are a sample by hash.
    traces = read_rows(workspace.traces)[: quantize.samples]
    calibration = [encode(trace, chat)["input_ids"] for trace in traces]

    device = choose_device(runtime)
    model = load_model(student, device)
    group_size = quantize_model(model, chat, calibration, quantize, stored_dtype(student))

    save_model(model, chat, workspace.model("quantize"), stored_dtype(student))
    write_manifest(
        workspace.output("quantize"),
        {"calibration_traces": len(calibration) if quantize.method == "gptq" else 0},
        scheme=quantize.scheme,
        group_size=group_size,
        device=device.type,
    )
