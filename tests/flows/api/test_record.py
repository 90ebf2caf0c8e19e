import json
import pickle

import pytest

from nightschool.flows.api.results import Metrics, Status

BASE = {"n": 2, "accuracy": 0.5, "macro_f1": 0.4, "demonstrations": {"loss_per_byte": 1.5}}
METRICS = {"models": {"base": BASE}, "benchmarks": {"gsm8k": {"base": {"n": 9}}}}


def test_a_result_is_its_json_with_attributes_at_every_depth():
    metrics = pickle.loads(pickle.dumps(Metrics(METRICS)))
    assert json.dumps(metrics) == json.dumps(METRICS)
    base = metrics.models["base"]
    assert (base.accuracy, base["macro_f1"], base.demonstrations.loss_per_byte) == (0.5, 0.4, 1.5)
    assert metrics.benchmarks["gsm8k"]["base"].n == 9
    assert Status(stages=[{"name": "sft"}]).stages[0].name == "sft"


def test_an_absent_part_is_empty_and_an_absent_figure_is_an_error():
    metrics = Metrics(METRICS)
    assert (metrics.dev, metrics.gguf, metrics.models["base"].model_labelled) == ({}, None, None)
    with pytest.raises(AttributeError, match=r"has no agreement\. It has n, accuracy,"):
        _ = metrics.models["base"].agreement
