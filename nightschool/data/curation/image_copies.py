"""Dropping problems whose images are a held-out split's, even resized or recompressed.

A perceptual hash would take any two receipts or bar charts for copies. So thumbnails only propose
the nearest few images, and each of those is then compared pixel by pixel.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from PIL.Image import Image, Resampling

from nightschool.core.console import progress
from nightschool.core.images import ImageStore
from nightschool.data.curation.table import CurationTable, Reason
from nightschool.data.tables import images_in

THUMBNAIL, NEAREST, AT_ONCE = 16, 3, 1024
COMPARED = 512
"""The most pixels on the longer side at which two images are compared."""

MOST_THUMBNAIL_DIFFERENCE, MOST_DIFFERENCE = 32, 56
"""What compression may do to a pixel of the thumbnail, and of the comparison, out of 255."""

MOST_STRETCH = 0.03


def drop_image_copies(table: CurationTable, store: ImageStore) -> None:
    """Drop each row of which every image is also in a split of higher priority."""
    rows = table.remaining()
    splits: defaultdict[str, dict[int, list[str]]] = defaultdict(dict)
    for row, fields in zip(rows, table.read(rows, ("extra", "split")), strict=True):
        if names := images_in(fields["extra"]):
            splits[fields["split"]][row] = names
    everything = {name for own in splits.values() for names in own.values() for name in names}
    if not everything:
        return
    thumbnails = {}
    with progress("Reading images", len(everything)) as advance:
        for name in everything:
            thumbnails[name] = _pixels(store.open(name), (THUMBNAIL, THUMBNAIL)).ravel()
            advance(1)

    held_out: dict[str, int] = {}
    for split, own in splits.items():  # Rows are numbered by priority, so these come in its order.
        first_rows = {name: row for row, names in reversed(own.items()) for name in names}
        if held_out and split != "benchmark":
            copies = dict(_copies([*first_rows], [*held_out], thumbnails, store))
            for row, names in own.items():
                if all(name in copies for name in names):
                    match = held_out[copies[names[0]]]
                    table.drop(row, Reason.CONTAMINATION, "the same image", match)
        held_out = first_rows | held_out


def is_copy(one: Image, other: Image) -> bool:
    small, large = sorted((one, other), key=lambda image: image.width * image.height)
    if abs(small.width * large.height / (small.height * large.width) - 1) > MOST_STRETCH:
        return False
    # Halved, since JPEG keeps colour at half the size, and rings around sharp edges.
    scale = min(0.5, COMPARED / max(small.size))
    size = max(1, round(scale * small.width)), max(1, round(scale * small.height))
    return (
        _difference(*(_pixels(each.convert("L"), size) for each in (one, other))) <= MOST_DIFFERENCE
    )


def _copies(
    names: Sequence[str],
    originals: Sequence[str],
    thumbnails: dict[str, np.ndarray],
    store: ImageStore,
) -> Iterator[tuple[str, str]]:
    known, exact = np.array([thumbnails[name] for name in originals], np.float64), set(originals)
    norms = (known**2).sum(1)
    for start in range(0, len(names), AT_ONCE):
        batch = names[start : start + AT_ONCE]
        distances = norms - 2 * (np.array([thumbnails[name] for name in batch]) @ known.T)
        for name, order in zip(batch, distances.argsort(kind="stable")[:, :NEAREST], strict=True):
            if name in exact:
                yield name, name
                continue
            for other in map(originals.__getitem__, order):
                is_near = (
                    _difference(thumbnails[name], thumbnails[other]) <= MOST_THUMBNAIL_DIFFERENCE
                )
                if is_near and is_copy(store.open(name), store.open(other)):
                    yield name, other
                    break


def _pixels(image: Image, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(image.resize(size, Resampling.BILINEAR))


def _difference(one: np.ndarray, other: np.ndarray) -> int:
    return int(np.abs(one.astype(np.int16) - other).max())
