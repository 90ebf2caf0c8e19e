"""Reading the images that a row holds or names, into the store."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from nightschool.core.images import ImageTooLarge, UnusableImage, from_data_url
from nightschool.core.text import excerpt
from nightschool.data.formats import reasons
from nightschool.data.formats.cells import cell_structure, is_blank
from nightschool.data.formats.rows import BadRow, Reading
from nightschool.data.ingest.record import Record
from nightschool.data.sources.image_files import image_folders, is_image_file
from nightschool.data.sources.origin import Origin
from nightschool.types.message import Image, Message

PLACEHOLDER = "<image>"

UNNAMED = Image("")
"""An image part that holds no image, and takes the next from the row's column of them."""

_NUMBERED = "#"
"""How such a part is named if it says which of them it takes."""

FETCH_SECONDS = 30

_WAYS_IN = (
    *("bytes", "path", "url", "image_url", "image", "source"),
    *("inline_data", "inlineData", "data"),
)
"""The keys that lead to the image: in `datasets`, OpenAI, Qwen, Anthropic and Gemini."""


class ImageReader:
    """Gives the image in a cell or in a part of a message. Raises BadRow if it cannot."""

    def __init__(self, origin: Origin, reading: Reading) -> None:
        self._origin, self._limits = origin, reading.limits
        self._most_bytes = int(reading.limits.image_megabytes * 1e6)
        self.is_on = origin.images is not None
        self._read: dict[str, Image] = {}

    def __call__(self, cell: object) -> Image:
        if not (store := self._origin.images):
            raise BadRow(reasons.MEDIA)
        if (found := _innermost(cell)) is None:
            index = str(cell.get("index")) if isinstance(cell, dict) else ""
            return Image(_NUMBERED + index) if re.fullmatch("[0-9]{1,4}", index) else UNNAMED
        shown = found if isinstance(found, str) and not found.startswith("data:") else ""
        if shown in self._read:
            return self._read[shown]
        try:
            if len(content := self._content(found)) > self._most_bytes:
                raise ImageTooLarge(f"has more than {self._limits.image_megabytes:g} MB")
            image = Image(store.put(content, self._limits.image_megapixels))
        except UnusableImage as fault:
            is_large = isinstance(fault, ImageTooLarge)
            reason = reasons.IMAGE_TOO_LARGE if is_large else reasons.BAD_IMAGE
            raise BadRow(reason, f"{excerpt(shown, 60) or 'it'} {fault}") from None
        if shown:
            self._read[shown] = image
        return image

    def in_columns(self, record: Record) -> list[Image]:
        named = record.reading.settings.columns.images
        if named and {*([named] if isinstance(named, str) else named)} & {*record.layout.missing}:
            raise record.lacking(reasons.NO_IMAGE, "images")
        cells = [*filter(is_filled, map(cell_structure, record.cells(record.layout.images)))]
        if self.is_on and not named and len(cells) > 1 and list in map(type, cells):
            raise BadRow(reasons.IMAGE_COUNT, "a list of images beside another column of them")
        listed = (each for cell in cells for each in (cell if isinstance(cell, list) else [cell]))
        images = [*map(self, filter(is_filled, listed))]
        if any(map(_is_place, images)):
            raise BadRow(reasons.BAD_IMAGE, "it is an object without `bytes`, `path` or `url`")
        return images

    def _content(self, found: object) -> bytes:
        if isinstance(found, bytes):
            return found
        if not isinstance(found, str):
            raise UnusableImage("is neither a path, a data URL nor bytes")
        if found.startswith("data:"):
            return from_data_url(found)
        if re.match(r"\w+://", found) and not found.startswith("file://"):
            return self._fetched(found)
        try:
            with self._path(found).open("rb") as file:
                return file.read(self._most_bytes + 1)
        except UnusableImage:
            raise
        except (OSError, ValueError):
            raise BadRow(reasons.NO_IMAGE, found) from None

    def _path(self, written: str) -> Path:
        if not (folders := image_folders(self._origin)):
            raise BadRow(reasons.IMAGE_OUTSIDE, written)
        start, bound = folders
        path = Path(os.path.normpath(start / written.removeprefix("file://").replace("\\", "/")))
        # A link could lead anywhere, so it is followed only in a folder that the settings name.
        is_named = self._origin.settings.images.folder
        if not (path.is_relative_to(bound) and (is_named or path.resolve().is_relative_to(bound))):
            raise BadRow(reasons.IMAGE_OUTSIDE, written)
        if not path.is_file():
            raise BadRow(reasons.NO_IMAGE, written)
        if not is_image_file(path.relative_to(bound)):  # No pin would notice a change to it.
            raise UnusableImage("is hidden, or is not named as PNG, JPEG, WebP or TIFF")
        return path

    def _fetched(self, address: str) -> bytes:
        import httpx

        if not self._origin.settings.images.fetch:
            raise BadRow(reasons.IMAGE_ADDRESS, address)
        content = bytearray()
        try:
            with httpx.stream("GET", address, timeout=FETCH_SECONDS, follow_redirects=True) as got:
                for chunk in got.raise_for_status().iter_bytes():
                    content += chunk
                    if len(content) > self._most_bytes:
                        break
        except (httpx.HTTPError, httpx.InvalidURL):
            raise BadRow(reasons.NO_IMAGE, address) from None
        return bytes(content)


def with_images(messages: Sequence[Message], images: Sequence[Image]) -> list[Message]:
    """The messages with a column's images at their places, or else before the first question."""
    split = [_with_places(each) if images else each.parts for each in messages]
    marks = [part for parts in split for part in parts if isinstance(part, Image)]
    if marks == images:  # The column repeats the messages' own.
        return list(messages)
    first = next((n for n, each in enumerate(messages) if each.role == "user"), None)
    if not marks and first is not None:
        marks = [UNNAMED] * len(images)
        split[first] = [*marks, *split[first]]
    places = enumerate(filter(_is_place, marks))
    order = [int(place.name.removeprefix(_NUMBERED) or number) for number, place in places]
    if sorted(order) != [*range(len(images))]:
        raise BadRow(reasons.IMAGE_COUNT, f"{len(images)} for {len(order)} in the text")
    left = map(images.__getitem__, order)
    return [
        Message.of("user", [next(left) if _is_place(each) else each for each in parts])
        if any(map(_is_place, parts))
        else message
        for message, parts in zip(messages, split, strict=True)
    ]


def _is_place(part: str | Image) -> bool:
    return isinstance(part, Image) and (part == UNNAMED or part.name.startswith(_NUMBERED))


def _with_places(message: Message) -> list[str | Image]:
    parts: list[str | Image] = []
    for part in message.parts:
        if isinstance(part, str) and message.role == "user":
            first, *rest = part.split(PLACEHOLDER)
            parts += [first, *(each for text in rest for each in (UNNAMED, text))]
        else:
            parts.append(part)
    return parts


def is_filled(cell: object) -> bool:
    if isinstance(cell, dict):
        return any(map(is_filled, cell.values()))
    return not is_blank(cell) and bool(cell)


def _innermost(cell: object) -> object:
    """The bytes, path or address inside a cell's objects. Parquet gives each object every key."""
    while isinstance(cell, dict):
        key = next((key for key in _WAYS_IN if is_filled(cell.get(key))), None)
        cell = cell[key] if key else None
        if key in ("bytes", "data") and isinstance(cell, str):
            return cell if cell.startswith("data:") else f"data:;base64,{cell}"
    return cell.strip() if isinstance(cell, str) else cell
