from nightschool.config.editing import edited
from nightschool.config.settings import parse_whole
from nightschool.config.yaml import yaml_codec
from nightschool.core.records import write_manifest
from nightschool.core.stages import STAGES
from nightschool.core.timings import record_timing
from nightschool.core.workspace import Workspace
from nightschool.flows.rehearsal.stored import expected_times, store_estimates
from nightschool.pins.pins import current_pins


def under(workspace, *assignments):
    text = edited(workspace.params, assignments)
    settings = parse_whole(yaml_codec(keep_comments=False).load(text), "")
    return workspace, settings, current_pins(workspace, settings)


def test_an_estimate_lapses_with_what_it_was_made_from(new):
    workspace = Workspace(new.root)
    store_estimates(*under(workspace), dict.fromkeys(STAGES, 7.0))
    assert {*STAGES} - {*expected_times(*under(workspace, "rl.steps=99"))} == {"rl"}
    for change in ("runtime.batch_size=2", "model.name=models/teacher", "curate.splits.test=0.3"):
        assert expected_times(*under(workspace, change)) == {}


def test_a_run_that_reused_samples_or_was_disabled_says_nothing_of_the_next(new):
    workspace = Workspace(new.root)
    runs = [{"seconds": 90}, {"seconds": 2, "reused": 5}, {"seconds": 0, "disabled": True}]
    for number, timing in enumerate(runs):
        write_manifest(workspace.output("merge"), {"run": number})
        record_timing(workspace, "merge", **timing)
    expected = {"merge": {"seconds": 90, "estimated_from": "earlier run"}}
    assert expected_times(*under(workspace)) == expected
