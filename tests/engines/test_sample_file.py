"""Seeded damage to a file of the sample cache."""

import os
import random
from contextlib import closing

import pytest

from nightschool.core.hashing import digest
from nightschool.engines.cache import CachedEngine
from nightschool.engines.sample_file import SampleFile
from nightschool.types.sampling import Sample

PAGE = 4096
SAMPLES = {
    digest(n): Sample(tuple(random.Random(n).choices(range(50_000), k=length)), str(n), "stop")
    for n, length in enumerate([5, 5, 5, 300, 2500] * 8)  # The longest overflow their page.
}


def drawn(path):
    """Read every sample and store the missing ones, as a stage does. Gives their count."""
    with closing(SampleFile(path)) as file:
        found = {key: sample for key in SAMPLES if (sample := file.get(key))}
        assert found.items() <= SAMPLES.items()
        for key in sorted(SAMPLES.keys() - found.keys()):
            file.put(key, SAMPLES[key])
    return len(SAMPLES) - len(found)


@pytest.fixture
def path(tmp_path):
    assert drawn(tmp_path / "model.v1.sqlite") == len(SAMPLES)
    return tmp_path / "model.v1.sqlite"


def test_damage_anywhere_gives_no_wrong_sample_and_heals(path, damage):
    for _ in range(5):
        damage(path)
        assert [drawn(path) for _ in range(3)][-1] == 0


@pytest.mark.slow
def test_so_does_damage_to_the_header_of_any_page(path):
    whole, seeded = path.read_bytes(), random.Random(0)
    starts = range(PAGE, len(whole), PAGE)
    for spot in [*range(16, 108, 2), *(start + n for start in starts for n in (0, 3, 4, 9))]:
        damaged = bytearray(whole)
        damaged[spot] ^= 1 << seeded.randrange(8)
        path.write_bytes(damaged)
        assert [drawn(path) for _ in range(3)][-1] == 0, spot


def test_a_file_that_lost_its_end_keeps_its_earlier_samples(path):
    os.truncate(path, path.stat().st_size - PAGE)
    assert 0 < drawn(path) <= len(SAMPLES) // 4


def test_bad_pages_cost_only_their_own_samples_and_the_damaged_file_is_kept(tmp_path):
    path = tmp_path / "model.v1.sqlite"
    samples = {
        f"key {n}": Sample((), random.Random(n).randbytes(200).hex(), "stop") for n in range(500)
    }
    with closing(SampleFile(path)) as file:
        for key, sample in samples.items():
            file.put(key, sample)
    content = bytearray(path.read_bytes())
    leaves = [start for start in range(PAGE, len(content), PAGE) if content[start] == 13]
    lost = 0
    for start in (leaves[2], leaves[-3]):
        lost += int.from_bytes(content[start + 3 : start + 5])  # The page's count of rows.
        content[start : start + PAGE] = bytes(PAGE)
    path.write_bytes(content)

    with closing(SampleFile(path)) as file:
        assert sum(file.get(key) != sample for key, sample in samples.items()) == lost > 0
    assert [aside.read_bytes() for aside in tmp_path.glob("*.damaged")] == [content]


def test_a_result_stored_beside_the_samples_is_checked_too(tmp_path):
    engine = CachedEngine(tmp_path, "model", lambda: pytest.fail("the model was loaded"))
    assert engine.recorded("tokens", lambda: [1234]) == [1234]
    (record,) = tmp_path.glob("*.json")
    record.write_text(record.read_text().replace("1234", "1235"))
    assert engine.recorded("tokens", lambda: [1234]) == [1234]

    record.write_text('{"format": 1, "value": [7]}')  # As earlier releases wrote it.
    assert engine.recorded("tokens", lambda: [1234]) == [7]
