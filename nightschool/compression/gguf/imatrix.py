"""The importance matrix, by which llama-quantize rounds the most used weights most finely."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gguf
import numpy as np
import torch
from transformers import PreTrainedModel

from nightschool.compression.gguf.tensors import tensor_names
from nightschool.core.console import progress
from nightschool.core.errors import NightschoolError


@dataclass(frozen=True)
class ImportanceMatrix:
    squares: Mapping[str, torch.Tensor]
    """For each matrix, by llama.cpp's name, the sum over tokens of each input feature's square."""
    lengths: Sequence[int]
    """The number of tokens in each trace that was read."""

    def write(self, path: Path) -> None:
        """Write it in the GGUF format of llama-imatrix."""
        with closing(gguf.GGUFWriter(path, "imatrix")) as writer:
            writer.add_type(gguf.GGUFType.IMATRIX)
            writer.add_array("imatrix.datasets", ["calibration traces"])
            writer.add_uint32("imatrix.chunk_count", len(self.lengths))
            writer.add_uint32("imatrix.chunk_size", max(self.lengths))
            for name, squares in self.squares.items():
                writer.add_tensor(f"{name}.in_sum2", squares.numpy()[None])
                writer.add_tensor(f"{name}.counts", np.full((1, 1), sum(self.lengths), np.float32))
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()


@torch.no_grad()
def importance_matrix(
    model: PreTrainedModel, calibration: Sequence[Sequence[int]]
) -> ImportanceMatrix:
    """Run the model on at least one trace. Like llama-imatrix, this leaves out the output head."""
    names = tensor_names(model.config)
    squares: dict[str, torch.Tensor] = {}

    def measure(name: str, _: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        summed = inputs[0].flatten(0, -2).float().square().sum(0)
        squares[name] = squares[name] + summed if name in squares else summed

    with ExitStack() as hooks, progress("calibrating", len(calibration)) as advance:
        for name, layer in model.named_modules():
            if isinstance(layer, torch.nn.Linear) and layer is not model.get_output_embeddings():
                hook = partial(measure, f"{names[name]}.weight")
                hooks.enter_context(layer.register_forward_pre_hook(hook))
        for tokens in calibration:
            model.base_model(torch.tensor([tokens], device=model.device), use_cache=False)
            advance(1)
    if not all(each.isfinite().all() for each in squares.values()):
        raise NightschoolError(
            "The model's activations on the calibration traces are not finite, so its weights are "
            "damaged. Lower the learning rate."
        )
    on_host = {name: each.cpu() for name, each in squares.items()}
    return ImportanceMatrix(on_host, [len(tokens) for tokens in calibration])
