"""Finding an earlier, similar text without comparing every pair."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from datasketch import MinHash

BANDS = 16
HASHES_PER_BAND = 4

_BLANK = MinHash(num_perm=BANDS * HASHES_PER_BAND, seed=1, hashfunc=zlib.crc32, scheme="affine32")


def earlier_matches(
    texts: Sequence[frozenset[str]], threshold: float
) -> Iterator[tuple[int, int, float]]:
    """For each set of shingles that is like an earlier one: both indices, and their similarity."""
    buckets: dict[tuple[int, bytes], list[int]] = defaultdict(list)
    for index, text in enumerate(texts):
        sketch = _BLANK.copy()
        sketch.update_batch(map(str.encode, text))
        bands = sketch.hashvalues.reshape(BANDS, -1)
        own = [buckets[band, hashes.tobytes()] for band, hashes in enumerate(bands)]
        for other in (other for bucket in own for other in bucket):
            if (similarity := len(text & texts[other]) / len(text | texts[other])) >= threshold:
                yield index, other, similarity
                break
        for bucket in own:
            bucket.append(index)
