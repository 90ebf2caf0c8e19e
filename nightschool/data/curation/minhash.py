"""Finding near-duplicate texts without comparing every pair.

MinHash proposes candidate pairs, and their exact Jaccard similarity decides. Both depend on the two
texts alone, and no bucket is truncated, so a third text can neither cause nor hide a match.
"""

import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np
from datasketch import MinHash

BANDS = 32
HASHES_PER_BAND = 4
"""Two texts of similarity s share a bucket with probability 1 - (1 - s**4)**32: 98.8% at 0.6."""

FINGERPRINT_BITS = 256

_BLANK = MinHash(num_perm=BANDS * HASHES_PER_BAND, seed=1, hashfunc=int, scheme="affine32")


class Match(NamedTuple):
    later: int
    earlier: int
    similarity: float


def earlier_matches(shingle_sets: Iterable[Set[str]], threshold: float) -> Iterator[Match]:
    """One match for each set that is at least `threshold` similar to a set before it."""
    texts = [array("I", {zlib.crc32(s.encode()) for s in each}) for each in shingle_sets]
    buckets = _Buckets(texts)
    if not buckets.accompanied:
        return
    screen = _Screen(texts, threshold)
    for later in buckets.accompanied:
        own = set(texts[later])
        for earlier in screen.passing(later, buckets.before(later)):
            shared = len(own.intersection(texts[earlier]))
            similarity = shared / (len(own) + len(texts[earlier]) - shared)
            if similarity >= threshold:
                yield Match(later, earlier, similarity)
                break


class _Buckets:
    """The buckets of locality-sensitive hashing (LSH), as sorted arrays.

    datasketch's own index is not used. It returns each bucket whole, which takes quadratic time
    when there are many copies, and it needs kilobytes for each text.
    """

    def __init__(self, texts: Sequence[Sequence[int]]) -> None:
        signatures = np.empty((len(texts), len(_BLANK)), np.uint32)
        for signature, text in zip(signatures, texts, strict=True):
            sketch = _BLANK.copy()
            sketch.update_batch(text)
            signature[:] = sketch.hashvalues
        keys = np.bitwise_xor.reduce(signatures.reshape(len(texts), BANDS, -1), axis=2)
        keys = (keys + (np.arange(BANDS) << 32)).ravel()

        order = np.argsort(keys, kind="stable")
        ordered = keys[order]
        starts, ends = np.empty((2, len(keys)), np.int64)
        starts[order] = np.searchsorted(ordered, ordered)
        ends[order] = np.arange(len(keys))
        self._members = order // BANDS
        self._starts, self._ends = starts.reshape(-1, BANDS), ends.reshape(-1, BANDS)
        self.accompanied: list[int] = np.flatnonzero((self._ends > self._starts).any(1)).tolist()
        """The texts that share a bucket with an earlier one."""

    def before(self, text: int) -> Iterator[np.ndarray]:
        """Yield earlier texts that share a bucket with `text`, in batches of growing size.

        One match is enough, and it is often among the first few.
        """
        spans = zip(self._starts[text].tolist(), self._ends[text].tolist(), strict=True)
        buckets = [self._members[start:end] for start, end in spans if start < end]
        size = 16
        while buckets:
            yield np.concatenate([bucket[:size] for bucket in buckets])
            buckets = [bucket[size:] for bucket in buckets if len(bucket) > size]
            size *= 16


class _Screen:
    """A vectorised pre-filter that rejects many dissimilar candidates, and never a true match.

    It computes a lower bound on the number of shingles that two texts do not share. A shingle found
    in only one text is certainly unshared. Every other shingle flips one bit of its text's
    fingerprint, so two fingerprints differ in at most as many bits as there are unshared shingles.
    """

    def __init__(self, texts: Sequence[Sequence[int]], threshold: float) -> None:
        sizes = np.array([len(text) for text in texts])
        owners = np.arange(len(texts)).repeat(sizes)
        shingles = np.concatenate(texts)
        _, kinds, occurrences = np.unique(shingles, return_inverse=True, return_counts=True)
        lone = occurrences[kinds] == 1

        words, bits = np.divmod(shingles[~lone] % FINGERPRINT_BITS, 64)
        self._prints = np.zeros((FINGERPRINT_BITS // 64, len(texts)), np.uint64)
        np.bitwise_xor.at(self._prints, (words, owners[~lone]), np.uint64(1) << bits)
        # Similarity t leaves (1 - t) / (1 + t) of both texts' shingles unshared, at most.
        unshared = sizes * (1 - threshold) / (1 + threshold) + 1e-6
        self._allowances = unshared - np.bincount(owners[lone], minlength=len(texts))

    def passing(self, text: int, lots: Iterable[np.ndarray]) -> Iterator[int]:
        """Yield the candidates in `lots` that may be similar enough to `text`."""
        for lot in lots:
            differing = self._prints.take(lot, axis=1)
            differing ^= self._prints[:, text, None]
            distances = np.bitwise_count(differing).sum(axis=0, dtype=np.uint16)
            close = distances <= self._allowances.take(lot) + self._allowances[text]
            yield from dict.fromkeys(lot[close].tolist())
