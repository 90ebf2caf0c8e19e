import io
import random
from functools import partial

import pytest
from PIL import Image

from nightschool.core.workspace import Workspace
from nightschool.models.checkpoint import folder_checkpoint
from nightschool.types.message import IMAGE_MARK, Message
from nightschool.types.problem import Problem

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


@pytest.fixture
def pictured(picture):
    tall, wide = picture(2, (40, 150)), picture(3, (300, 50))
    earlier = Message("user", "And this?", images=(wide,)), Message("assistant", "Blue.")
    return [
        Problem("What is it?", "", images=(picture(0),)),
        Problem("What is it?", "", images=(picture(1),)),
        Problem(f"Is {IMAGE_MARK} like {IMAGE_MARK}, or not?", "", images=(tall, wide)),
        Problem("Which came first?", "", images=(tall,), history=earlier),
    ]
