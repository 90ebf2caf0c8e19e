from hypothesis import given
from hypothesis import strategies as st

from nightschool.training.trainer.micro_batches import shard_rows


def test_eleven_rows_on_two_ranks():
    first, second = (shard_rows(list(range(11)), 4, rank, 2) for rank in range(2))
    assert first == [([0, 1, 2, 3], 1), ([8], 1), ([10], 1)]
    assert second == [([4, 5, 6, 7], 1), ([9], 1), ([10], 0)]


@given(st.integers(0, 70), st.integers(1, 9), st.integers(1, 9))
def test_each_row_counts_once_and_all_ranks_make_the_same_passes(count, most, ranks):
    shards = [shard_rows(range(count), most, rank, ranks) for rank in range(ranks)]
    counted = [row for hand in shards for rows, weight in hand if weight for row in rows]
    assert sorted(counted) == list(range(count))
    (sizes,) = {tuple(len(rows) for rows, _ in hand) for hand in shards}
    assert all(0 < size <= most for size in sizes)
