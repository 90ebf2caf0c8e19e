"""Splitting a vision-language model into a language model and a tower, and saving them as one."""

import json
import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, Qwen2ForCausalLM

from nightschool.models.checkpoint import Checkpoint
from nightschool.models.vision.families import Qwen, family_of
from nightschool.models.vision.mrope import GridConfig, GridRotary
from nightschool.models.vision.tower import ImageEmbedding, Tower

_DECODER = re.compile(r"^model\.(?:text_model\.|language_model\.)?")

_CUT = ("num_hidden_layers", "layer_types", "intermediate_size", "vocab_size")
"""What making a student may change in the language model's config."""


def language_model(
    checkpoint: Checkpoint, tensors: Mapping[str, Tensor], dtype: torch.dtype
) -> tuple[Any, Any]:
    """The causal language model among the checkpoint's tensors, and transformers' report on it."""
    family = family_of(checkpoint)
    is_tower = re.compile(rf"(?:model\.)?(?:{'|'.join(family.tower)})\.").match
    tower = Tower(checkpoint, family, {name: t for name, t in tensors.items() if is_tower(name)})
    weights = {_DECODER.sub("model.", name): t for name, t in tensors.items() if not is_tower(name)}

    kind: Any
    config = deepcopy(family.config.text_config)
    if isinstance(family, Qwen):
        plain = {key: value for key, value in config.to_dict().items() if key != "model_type"}
        theta = config.rope_parameters["rope_theta"]
        plain["rope_parameters"] = {"rope_type": "default", "rope_theta": theta}
        kind, config = Qwen2ForCausalLM, GridConfig(**plain)
    else:
        kind = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    config.tie_word_embeddings = family.config.tie_word_embeddings
    model, report = kind.from_pretrained(
        None, config=config, state_dict=weights, dtype=dtype, output_loading_info=True
    )
    model.name_or_path = model.config.name_or_path = str(checkpoint.folder())

    embedding = model.get_input_embeddings()
    embedding.__class__, embedding.tower = ImageEmbedding, tower
    if isinstance(family, Qwen):
        model.model.rotary_emb = rotary = GridRotary(family.config.text_config, tower)
        embedding.register_forward_pre_hook(rotary.watch)
    return model, report


def add_tower(folder: Path, tower: Tower) -> None:
    """Make the language model that was saved in `folder` a whole model of its family again."""
    family, places = tower.family, dict[str, str]()
    for number, file in enumerate(sorted(folder.glob("*.safetensors"))):
        weights = {_DECODER.sub(family.decoder, name): t for name, t in load_file(file).items()}
        weights |= {} if number else tower.weights
        places |= dict.fromkeys(weights, file.name)
        save_file(weights, draft := file.with_suffix(".draft"), {"format": "pt"})
        draft.replace(file)
    if (index := folder / "model.safetensors.index.json").exists():
        index.write_text(json.dumps(json.loads(index.read_text()) | {"weight_map": places}))

    saved, config = json.loads((folder / "config.json").read_text()), deepcopy(family.config)
    for key in saved.keys() & _CUT:
        setattr(config.text_config, key, saved[key])
    config.dtype = config.text_config.dtype = saved["dtype"]
    vars(config).pop("quantization_config", None)
    if packing := saved.get("quantization_config"):
        ignored = ["lm_head", *(f"re:.*{module}.*" for module in family.tower)]
        config.quantization_config = packing | {"ignore": ignored}
    config.save_pretrained(folder)
    family.save(folder)
