import hashlib
import json
import pickle

import pytest

from nightschool.core.batches import batches
from nightschool.core.hashing import digest
from nightschool.core.spool import Mapped, Spool, SpooledDict

ROWS = [{"labels": [n, -100], "input_ids": [n, 7], "text": "é\n" * n} for n in range(5)]


def test_a_spool_reads_like_the_list_and_goes_with_its_owner(tmp_path):
    spool, rows = Spool(tmp_path, ROWS), list(ROWS)
    for each in (spool, rows):
        each[1] = None
        each.append("last")
    copy = pickle.loads(pickle.dumps(spool))
    assert (list(copy), len(copy), copy[-1], copy[1:3]) == (rows, 6, "last", rows[1:3])
    del copy
    assert spool[0] == ROWS[0]
    del spool
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("count", [0, 1, 5])
def test_what_is_on_disk_has_the_hash_of_what_was_in_memory(count, tmp_path):
    """Checkpoints are keyed by this hash, so those of earlier releases would not resume."""
    rows, texts = ROWS[:count], {f"é{-n}": row["text"] for n, row in enumerate(ROWS[:count])}
    whole = json.dumps(["pin", ["model", rows, [texts, []], [*map(len, rows)]]], sort_keys=True)
    spool, by_key = Spool(tmp_path, rows), SpooledDict(tmp_path, texts.items())
    on_disk = digest("pin", ("model", spool, (by_key, []), Mapped(len, spool)))
    assert on_disk == hashlib.sha256(whole.encode()).hexdigest()


@pytest.mark.parametrize("value", [{1}, b"1", [object()]])
def test_what_json_cannot_hold_has_no_hash(value):
    with pytest.raises(TypeError):
        digest(value)


def test_a_batch_ends_with_the_item_that_fills_it():
    shares = [0.5, 0.25, 0.5, 3, 0.5, 0.5, 0]
    assert list(batches(shares, float)) == [[0.5, 0.25, 0.5], [3], [0.5, 0.5], [0]]
