"""The sample cache: an engine that stores samples on disk, and generates only missing ones."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic

from nightschool.core.console import tally
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.core.records import read_record, write_record
from nightschool.core.versions import PARTS
from nightschool.engines.sample_file import SampleFile
from nightschool.types.sampling import AnyRequest, EngineFor, Sample, Sampling


def cache_name(content: str, *form: object) -> str:
    """The cache's name for the model with this hash. `form` is what else shapes its samples."""
    return f"{content[:24]}-{digest(*form)[:7]}"


def files_of_other_models(folder: Path, contents: Collection[str]) -> list[Path]:
    """The cache files directly in `folder` that belong to none of the models with these hashes."""
    kept = tuple(content[:24] for content in contents)
    return [path for path in folder.glob("*") if path.is_file() and not path.name.startswith(kept)]


class CachedEngine(Generic[AnyRequest]):
    """Caches the samples of the model named `model`. `start` loads it when a sample is missing."""

    def __init__(
        self,
        folder: Path,
        model: str,
        start: Callable[[], EngineFor[AnyRequest]],
        decode: Callable[[Sequence[int]], str] | None = None,
        sampler: str = "local sampler",
    ) -> None:
        """Set up the cache, without starting the engine.

        If `decode` is given, each sample's text is decoded from its tokens, and none is stored.
        `sampler` names an entry of `PARTS`. Raising that entry's version starts a new cache file,
        so older samples are not reused.
        """
        self._decode = decode
        # A file for each model, so that freeing a model's samples is deleting a file.
        self.path = folder / f"{model[:32]}.v{PARTS[sampler].version}.sqlite"
        self._start: Callable[[], EngineFor[AnyRequest]] = start
        self._engine: EngineFor[AnyRequest] | None = None
        self._has_started = False

    def generate(
        self, requests: Sequence[AnyRequest], sampling: Sampling
    ) -> Iterator[tuple[AnyRequest, Sample]]:
        sampling.refuse_logprobs("The sample cache")
        sampling = sampling.effective()
        keys = {each: digest(sampling.key, each.prompt, each.index) for each in requests}
        with closing(SampleFile(self.path)) as file:
            missing = []
            for request, key in keys.items():
                if known := file.get(key):
                    tally["reused"] += 1
                    yield request, self._decoded(known)
                else:
                    missing.append(request)
            if missing:
                for request, sample in self.started().generate(missing, sampling):
                    # Refusals are not cached: they depend on the server, which is not in the key.
                    if sample.finish != "refused":
                        file.put(
                            keys[request], replace(sample, text="") if self._decode else sample
                        )
                        tally["generated"] += 1
                    yield request, self._decoded(sample)

    def count_reused(self, samples: int) -> None:
        """Count samples that are wanted and will not be asked for, as their verdicts are known."""
        tally["reused"] += samples

    def measured(
        self, key: Callable[[], object], measure: Callable[[EngineFor[AnyRequest]], float | None]
    ) -> float | None:
        """Apply `measure` to the running engine once, and keep the result beside the samples."""
        if not self._record(key()).is_file():
            self.started()  # This refreshes what `recorded` gives, and so may change the key.
        value: float | None = self._remembered(key(), lambda: measure(self.started()))
        return value

    def recorded(self, key: object, describe: Callable[[], Any]) -> Any:
        """Return `describe()`, or any stored result of it if the engine was never started."""
        return self._remembered(key, describe, refresh=self._has_started)

    def close(self) -> None:
        """Drop the engine, which frees its memory. A later miss starts it again."""
        self._engine = None

    def started(self) -> EngineFor[AnyRequest]:
        """The engine behind the cache, started if need be. What it is asked is never cached."""
        if self._engine is None:
            self._engine, self._has_started = self._start(), True
        return self._engine

    def _decoded(self, sample: Sample) -> Sample:
        return replace(sample, text=self._decode(sample.tokens)) if self._decode else sample

    def _record(self, key: object) -> Path:
        return self.path.with_suffix(f".{digest(key)[:16]}.json")

    def _remembered(self, key: object, compute: Callable[[], Any], *, refresh: bool = False) -> Any:
        path = self._record(key)
        if not refresh:
            with suppress(FileNotFoundError, InputError, KeyError):
                record = read_record(path)
                checksum = digest(record["value"])
                if record.get("checksum", checksum) == checksum:  # Earlier releases wrote none.
                    return record["value"]
        value = compute()
        write_record(path, {"value": value, "checksum": digest(value)})
        return value
