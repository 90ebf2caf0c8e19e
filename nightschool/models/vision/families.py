"""What differs between the families of vision-language models."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint


class Family(ABC):
    """A model's config and image processor, at the checkpoint's `image_size`."""

    tower: ClassVar[tuple[str, ...]]
    """The modules that turn pixels into embeddings."""
    decoder: ClassVar[str]
    """How the names of the language model's weights start, as they are saved."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        from transformers import AutoConfig, AutoImageProcessor  # These import torch.

        files = map(checkpoint.file, ("config.json", "preprocessor_config.json", _PROCESSOR))
        folder = next(filter(None, list(files))).parent
        self.config: Any = AutoConfig.from_pretrained(folder)
        try:
            self.processor: Any = AutoImageProcessor.from_pretrained(folder)
        except (OSError, ValueError) as error:
            raise InputError(f"{checkpoint.location} has no image processor: {error}") from error
        self.placeholder: int = self.config.image_token_id
        self.options = self._sized(checkpoint.image_size) if checkpoint.image_size else {}
        """How the processor differs from the one in the checkpoint's files."""
        if self.options:
            self.processor = AutoImageProcessor.from_pretrained(folder, **self.options)

    @abstractmethod
    def layout(self, width: int, height: int) -> str:
        """The text that the model's own processor writes for an image of this size."""

    @abstractmethod
    def _sized(self, pixels: int) -> dict[str, Any]: ...

    def processor_options(self) -> dict[str, Any]:
        """What transformers' whole processor needs beside the checkpoint's files."""
        return self.options

    def save(self, folder: Path) -> None:
        self.processor.save_pretrained(folder)


_PROCESSOR = "processor_config.json"


class Idefics3(Family):
    """SmolVLM. A large image is cut into tiles, and the whole follows at a tile's size."""

    tower = ("vision_model", "connector")
    decoder = "model.text_model."

    def layout(self, width: int, height: int) -> str:
        _, rows, columns = self.processor.get_number_of_image_patches(height, width)
        edge, tile = "<fake_token_around_image>", "<image>" * self._tokens_a_tile
        lines = [
            "".join(f"{edge}<row_{row}_col_{column}>{tile}" for column in range(1, columns + 1))
            for row in range(1, rows + 1)
        ]
        return ("\n".join(lines) + "\n\n" if lines else "") + f"{edge}<global-img>{tile}{edge}"

    def processor_options(self) -> dict[str, Any]:
        return self.options and self.options | {"image_seq_len": self._tokens_a_tile}

    def save(self, folder: Path) -> None:
        super().save(folder)
        whole = {"image_seq_len": self._tokens_a_tile, "processor_class": "Idefics3Processor"}
        (folder / _PROCESSOR).write_text(json.dumps(whole, indent=2) + "\n")

    def _sized(self, pixels: int) -> dict[str, Any]:
        if pixels % self._pixels_a_token:
            raise InputError(f"model.image_size must be a multiple of {self._pixels_a_token}.")
        tile = min(pixels, self.config.vision_config.image_size)
        return {
            "size": {"longest_edge": pixels},
            "max_image_size": {"longest_edge": tile},
            "do_image_splitting": pixels > tile,
        }

    @property
    def _pixels_a_token(self) -> int:
        return int(self.config.vision_config.patch_size * self.config.scale_factor)

    @property
    def _tokens_a_tile(self) -> int:
        return int(self.processor.max_image_size["longest_edge"] // self._pixels_a_token) ** 2


class Qwen(Family):
    """Qwen2.5-VL. An image keeps its shape, and has a token for each square of its grid."""

    tower = ("visual",)
    decoder = "model."

    def layout(self, width: int, height: int) -> str:
        rows, columns = self.grid(width, height)
        return "<|image_pad|>" * (rows * columns)

    def grid(self, width: int, height: int) -> tuple[int, int]:
        from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

        side, size = self.processor.patch_size * self.processor.merge_size, self.processor.size
        try:
            resized = smart_resize(height, width, side, size["shortest_edge"], size["longest_edge"])
        except ValueError as error:
            raise InputError(f"An image of {width} by {height} is too narrow: {error}") from None
        return resized[0] // side, resized[1] // side

    def _sized(self, pixels: int) -> dict[str, Any]:
        least = min(self.processor.size["shortest_edge"], pixels**2)
        return {"min_pixels": least, "max_pixels": pixels**2}


def family_of(checkpoint: Checkpoint) -> Family:
    families: dict[str, type[Family]] = {"idefics3": Idefics3, "qwen2_5_vl": Qwen}
    return families[checkpoint.config()["model_type"]](checkpoint)
