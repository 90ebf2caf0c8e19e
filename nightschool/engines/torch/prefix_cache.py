"""The keys and values of prompts that have been read, for the later turns that extend them."""

from nightschool.engines.torch.kv_cache import KVCache
from nightschool.types.sampling import Tokens

SHARE_OF_MEMORY = 0.25
"""The share of the engine's memory that is left to kept prompts, while episodes are played."""


class PrefixCache:
    """Holds up to `most_tokens` positions, and forgets the oldest prompts first.

    A reply is not kept, and is read again with the next observation. Decoding rounds otherwise
    than prefill does, and an int8 model's sample would then depend on what had been kept.
    """

    def __init__(self, most_tokens: int) -> None:
        self._room = most_tokens
        self._kept: dict[Tokens, KVCache] = {}

    def longest(self, sequence: Tokens) -> tuple[KVCache, int] | None:
        """The cache of the longest kept prompt that `sequence` goes on from, with its length."""
        for length in sorted({len(each) for each in self._kept}, reverse=True):
            if length < len(sequence) and (cache := self._kept.get(sequence[:length])):
                return cache, length
        return None

    def keep(self, sequence: Tokens, cache: KVCache, slot: int) -> None:
        if sequence in self._kept:
            return
        own = self._kept[sequence] = KVCache(1, len(sequence))
        own.copy(cache, [slot], [0], len(sequence))
        self._room -= len(sequence)
        while self._room < 0:
            oldest = next(iter(self._kept))
            del self._kept[oldest]
            self._room += len(oldest)
