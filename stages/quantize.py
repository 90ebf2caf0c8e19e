"""Quantize the student, calibrated on the run's own chains of thought."""

from nightschool.chat_format import ChatFormat
from nightschool.config.compression import QuantizeSettings
from nightschool.config.general import PromptSettings
from nightschool.data.tables import read_rows
from nightschool.manifest import write_manifest
from nightschool.models.checkpoint import stage_checkpoint
from nightschool.models.folder import load_model, save_model, stored_dtype
from nightschool.models.quantization import quantize_model
from nightschool.training.examples import fitting_examples
from nightschool.workspace import Workspace


def run(workspace: Workspace, quantize: QuantizeSettings, prompt: PromptSettings) -> None:
    student = stage_checkpoint(workspace, "distill")
    chat = ChatFormat.load(student, prompt.system)
    calibration = []
    if quantize.method == "gptq":
        traces = read_rows(workspace.traces)
        examples = fitting_examples(traces, chat, quantize.max_length, "quantize")
        # The traces are in order of id, so the first of them are a sample by hash.
        calibration = [example["input_ids"] for example in examples[: quantize.samples]]

    # llm-compressor moves one layer at a time to a GPU, if there is one.
    model = load_model(student)
    group_size = quantize_model(model, chat, calibration, quantize, stored_dtype(student))

    save_model(model, chat, workspace.model("quantize"), stored_dtype(student))
    counts = {"calibration_traces": len(calibration)}
    write_manifest(workspace.output("quantize"), counts, group_size=group_size)
