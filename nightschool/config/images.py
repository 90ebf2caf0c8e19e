"""The settings of a source's images, and of the `box` grader."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from nightschool.config.base import Section


class ImageSettings(Section):
    folder: str | None = Field(default=None, pattern=r"^[^\x00]+$")
    """The folder that the rows' paths start from, and that they may not leave. With `null` they
    start beside their table, and may not leave the source's folder."""
    fetch: bool = False
    """Whether to download the images that rows give by an `http` or `https` address. A change to
    one of those makes nothing stale."""


class BoxSettings(Section):
    answer: Literal["box", "click"] = "box"
    """What the model gives: a box as `[left, top, right, bottom]`, or a click as `[x, y]`."""
    scale: PositiveFloat | None = None
    """The model's coordinate of the image's right edge and of its bottom edge, such as 1000. With
    `null` it answers in the image's own pixels."""
    overlap: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The intersection over union from which a box is right. Below it, that is partial credit."""
    reference: Literal["corners", "size"] = "corners"
    """How the rows give a box, in pixels: `[left, top, right, bottom]`, or as COCO does,
    `[left, top, width, height]`."""
