import gc
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from nightschool.grading.code.plan import plan_tests


@pytest.fixture
def frequent_thread_switches():
    """Hands over to another thread at each garbage collection, as a slow finalizer would."""

    def hand_over(phase, info):
        time.sleep(0.0001)

    gc.callbacks.append(hand_over)
    yield
    gc.callbacks.remove(hand_over)


def test_threads_plan_tests_at_once_and_leave_the_warning_filters_alone(frequent_thread_switches):
    lengths = range(200, 216)
    tests = ["with open('f'):\n" + "    assert f([(1, [2])])\n" * lines for lines in lengths]
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as threads:
        plans = list(threads.map(lambda each: plan_tests(each, "from math import *", ""), tests))
    assert [len(plan["checked_lines"]) for plan in plans] == [lines + 1 for lines in lengths]
    assert warnings.filters == filters
