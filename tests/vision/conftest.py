import io
import random
from functools import partial

import pytest
from PIL import Image

from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import folder_checkpoint

from .tiny import FAMILIES, write_model


@pytest.fixture
def here(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(params=FAMILIES)
def vlm(request, made_once, here):
    folder = made_once(f"tiny {request.param}", partial(write_model, request.param))
    return folder_checkpoint(here, folder)


@pytest.fixture
def picture(here):
    """Stores a blurred picture of random colours, and gives its name."""

    def picture(seed, size=(60, 40)):
        blocks = Image.frombytes("RGB", (4, 4), random.Random(seed).randbytes(48))
        blocks.resize(size).save(stream := io.BytesIO(), "PNG")
        return here.images.put(stream.getvalue(), 1)

    return picture
