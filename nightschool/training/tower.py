"""Training the vision tower together with the language model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nightschool.models.io import round_without_bias
from nightschool.models.vision.tower import Tower


@contextmanager
def training_the_tower(model: Any) -> Iterator[None]:
    """Make the tower a module of `model`, which a trainer then updates and checkpoints.

    Afterwards `model` has a frozen tower again, with the new weights in their old types.
    """
    embedding = model.get_input_embeddings()
    old = embedding.tower
    embedding.learning = old.built(model.device, torch.float32)
    for name, parameter in embedding.learning.named_parameters():
        parameter.requires_grad = name.startswith(old.family.tower)
    yield
    trained = embedding.learning.cpu().state_dict()
    del embedding.learning
    weights = {
        name: round_without_bias(trained[name.removeprefix("model.")], weight.dtype)
        for name, weight in old.weights.items()
    }
    embedding.tower = Tower(old.checkpoint, old.family, weights)
