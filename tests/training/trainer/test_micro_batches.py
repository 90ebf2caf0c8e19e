from hypothesis import given
from hypothesis import strategies as st

from nightschool.training.trainer.micro_batches import shard_rows


def test_eleven_rows_on_two_ranks():
    first, second = (shard_rows(list(range(11)), 4, rank, 2, bool) for rank in range(2))
    assert first == [([0, 1, 2, 3], 1), ([8], 1), ([10], 1)]
    assert second == [([4, 5, 6, 7], 1), ([9], 1), ([10], 0)]


def test_long_rows_go_in_smaller_passes():
    parts = shard_rows([120, 50, 50, 30, 10, 10, 10, 10], 4, 0, 1, lambda r: len(r) * max(r) <= 100)
    assert [rows for rows, _ in parts] == [[120], [50, 50], [30, 10, 10], [10, 10]]


@given(st.lists(st.integers(1, 50), max_size=70), *[st.integers(1, 9)] * 2, st.integers(1, 400))
def test_each_row_counts_once_and_all_ranks_make_the_same_passes(lengths, most, ranks, room):
    def fits(rows):
        return len(rows) * max(lengths[row] for row in rows) <= room

    shards = [shard_rows(range(len(lengths)), most, rank, ranks, fits) for rank in range(ranks)]
    counted = [row for hand in shards for rows, weight in hand if weight for row in rows]
    assert sorted(counted) == list(range(len(lengths)))
    (sizes,) = {tuple(len(rows) for rows, _ in hand) for hand in shards}
    assert all(0 < size <= most for size in sizes)
    assert all(len(rows) == 1 or fits(rows) for hand in shards for rows, _ in hand)
