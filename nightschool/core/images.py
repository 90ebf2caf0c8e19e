"""Images as files that are named for their content, upright and in RGB."""

import base64
import binascii
import hashlib
import io
import os
import threading
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nightschool.core.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("PNG", "JPEG", "WEBP", "TIFF")
SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff"})

NAME_DIGITS = 12
"""The hexadecimal digits of an image's name, which must fit in a token's id beside its position."""

_ORIENTATION = 0x0112


class UnusableImage(ValueError):
    """The message says why, in words that follow "the image"."""


class ImageTooLarge(UnusableImage):
    pass


@dataclass(frozen=True)
class ImageStore:
    folder: Path
    """Where new images are put."""
    also: Path | None = None
    """A further folder to read from."""
    features: Path | None = None
    """Where what vision towers make of the images is kept."""

    def put(self, content: bytes, megapixels: float) -> str:
        """Store an image as a person would see it, and return its name."""
        content = _as_seen(content, megapixels)
        name = hashlib.sha256(content).hexdigest()[:NAME_DIGITS]
        if not (known := self._find(name)):
            write_whole(self.folder / name, content)
        elif known.read_bytes() != content:
            raise UnusableImage("has the hash of another. Change one of its pixels")
        return name

    def path(self, name: str) -> Path:
        if found := self._find(name):
            return found
        raise InputError(f"The image {name} is missing. Run `nightschool run ingest --force`.")

    def open(self, name: str) -> "Image":
        from PIL import Image

        return Image.open(io.BytesIO(self.path(name).read_bytes()), formats=FORMATS)

    def size(self, name: str) -> tuple[int, int]:
        """The width and the height, from the file's header."""
        from PIL import Image

        with Image.open(self.path(name), formats=FORMATS) as image:
            return image.size

    def data_url(self, name: str, *, within: int | None = None) -> str:
        """With `within`, it holds a thumbnail whose longer side has at most that many pixels."""
        image, content = self.open(name), self.path(name).read_bytes()
        if within:
            image.thumbnail((within, within))
            content = _encoded(image, "JPEG")
        kind = "png" if image.format == "PNG" and not within else "jpeg"
        return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"

    def _find(self, name: str) -> Path | None:
        paths = (folder / name for folder in (self.also, self.folder) if folder)
        return next(filter(Path.is_file, paths), None)


def from_data_url(url: str) -> bytes:
    header, _, payload = url.partition(",")
    try:
        if header.startswith("data:") and header.endswith(";base64"):
            return base64.b64decode(payload)
    except (binascii.Error, ValueError):
        pass
    raise UnusableImage("is no data URL in base64, such as data:image/png;base64,iVBOR...")


def write_whole(path: Path, content: bytes) -> None:
    """Several ranks or threads may write one file at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    draft.write_bytes(content)
    draft.replace(path)


def _as_seen(content: bytes, megapixels: float) -> bytes:
    """A PNG or JPEG file that is upright RGB keeps its bytes, and any other becomes such a PNG."""
    from PIL import Image, ImageOps

    too_large = ImageTooLarge(f"has more than {megapixels:g} megapixels")
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=FORMATS)
            if image.width * image.height > megapixels * 1e6:
                raise too_large
            if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:  # MPO: a preview.
                raise UnusableImage("has several pages or frames")
            is_upright = image.getexif().get(_ORIENTATION, 1) == 1
            image.load()
            is_plain = image.mode == "RGB" and not image.has_transparency_data
            if is_upright and is_plain and image.format in ("PNG", "JPEG", "MPO"):
                return content
            return _encoded(_in_rgb(ImageOps.exif_transpose(image)), "PNG")
    except UnusableImage:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except Exception:  # Pillow's decoders raise many kinds, SyntaxError among them.
        raise UnusableImage("is damaged, or is not PNG, JPEG, WebP or TIFF") from None


def _in_rgb(image: "Image") -> "Image":
    from PIL import Image

    if image.mode in ("I", "F"):
        raise UnusableImage("has 32 bits a pixel, with no scale to show them by")
    if image.mode.startswith("I;16"):  # Converting would clip it to white.
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    # What lies under a transparent pixel is often black, and would hide dark text.
    white = Image.new("RGB", image.size, "white")
    layer = image.convert("RGBA" if image.has_transparency_data else "RGB")
    white.paste(layer, mask=layer if image.has_transparency_data else None)
    return white


def _encoded(image: "Image", kind: str) -> bytes:
    image.save(stream := io.BytesIO(), kind)
    return stream.getvalue()
