"""A judge's engine starts while the policy's is running."""

import pytest

from nightschool.engines.choose_engine import start_engine
from nightschool.rollouts.judge_model import beside_the_policy
from nightschool.types.sampling import Sampling

pytestmark = [pytest.mark.acceptance, pytest.mark.xdist_group("cluster")]


def test_a_judge_takes_the_spare_workers_or_stays_here(tiny, chat, on_cluster, asked, alone):
    assert beside_the_policy(on_cluster()).ray_address is None

    runtime, greedy = on_cluster(workers=1), Sampling(8, 0.0)
    pools = [start_engine(tiny, chat, each) for each in (runtime, beside_the_policy(runtime))]
    for pool in pools:
        assert len(pool.workers) == 1
        assert dict(pool.generate(asked[:2], greedy)) == dict(alone.generate(asked[:2], greedy))
    for pool in pools:
        pool.close()
