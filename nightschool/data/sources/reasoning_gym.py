"""reasoning-gym's generators as a source, named as `reasoning-gym://leg_counting`."""

import base64
import pickle
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from nightschool.config.stages.data import REASONING_GYM, Source
from nightschool.core.errors import InputError
from nightschool.core.hashing import digest
from nightschool.data.formats.rows import Row
from nightschool.data.sources.origin import Origin
from nightschool.types.problem import GENERATED, MANY_ANSWERS


def find(source: Source) -> Origin:
    """The address ends in a hash of the options, so that a generator can be listed twice."""
    try:
        release = version("reasoning-gym")
    except PackageNotFoundError:
        raise InputError(f"{source.path} needs Nightschool's `reasoning-gym` extra.") from None
    address = f"{source.path}#{digest(source.generator)[:6]}"
    return Origin(address, source, named=True, etag=release)


def name_of(source: Source) -> str:
    return source.path.removeprefix(REASONING_GYM)


def rows(source: Source) -> Iterator[Row]:
    import reasoning_gym

    name = name_of(source)
    options: dict[str, Any] = {"seed": 0, **source.generator}  # Without one, it would be random.
    try:
        dataset = reasoning_gym.create_dataset(name, **options)
    except (ValueError, TypeError, AssertionError) as error:
        raise InputError(f"{source.path}: {error}. Correct the path, or its generator.") from None
    for line, entry in enumerate(dataset, start=1):
        # An entry holds tuples and sets that JSON would change. Only the sandbox unpickles it.
        pickled = base64.b64encode(pickle.dumps(entry, protocol=5)).decode()
        answer = str(entry["answer"] or "").strip() or MANY_ANSWERS
        own = {"name": name, "options": options, "entry": pickled}
        yield Row(line, {"question": entry["question"], "answer": answer, GENERATED: own})
