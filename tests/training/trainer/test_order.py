from nightschool.training.trainer.order import by_length_within_steps, schedule


def test_each_epoch_has_every_row_once_whatever_their_order():
    order = schedule("abcde", 12, seed=0)
    assert sorted(order[:5]) == sorted(order[5:10]) == list(range(5))
    assert order[:5] != order[5:10]
    assert [4 - place for place in schedule("edcba", 12, seed=0)] == order
    assert schedule("abcde", 12, seed=1) != order


def test_rows_are_sorted_by_length_only_within_their_step():
    assert by_length_within_steps([0, 1, 2, 3, 4], [1, 3, 2, 8, 9], step=3) == [1, 2, 0, 4, 3]
