import pytest

from nightschool.compression.selection import Trial, as_records, briefest, smallest
from nightschool.config.settings import parse_settings
from nightschool.config.stages.compression import MergeSettings
from nightschool.config.stages.merge_grid import merge_grid
from nightschool.core.errors import InputError
from nightschool.types.measure import LOSS

TRIALS = [
    Trial("long", 0.8, 90.0, 400),
    Trial("brief", 0.7, 50.0, 200),
    Trial("as brief", 0.7, 50.0, 200),
    Trial("curt", 0.4, 10.0, 100),
]


@pytest.mark.parametrize(("margin", "name"), [(0.09, "long"), (0.1, "brief"), (0.4, "curt")])
def test_the_briefest_within_the_margin_is_kept(margin, name):
    assert briefest(TRIALS, margin).name == name


@pytest.mark.parametrize(("original", "name"), [(0.45, "curt"), (0.75, "brief"), (0.99, "long")])
def test_the_smallest_within_the_margin_of_the_original_or_else_the_best_is_kept(original, name):
    assert smallest(TRIALS, Trial("original", original, 90.0, 800), 0.05).name == name


def test_the_grid_has_each_merge_once_and_never_the_policy_itself():
    settings = MergeSettings(
        method=["linear", "ties"],
        partner=["sft", ["sft"], ["base", "acme/brief"]],
        weights=[0.5, 1.0, 0.5],
        density=[0.5, 1.0],
    )
    assert [each.name for each in merge_grid(settings) if each.partners == ("sft",)] == [
        "linear 0.5 with sft",
        "ties 0.5 with sft, density 0.5",
        "ties 0.5 with sft, density 1.0",
        "ties 1.0 with sft, density 0.5",
    ]
    assert len(merge_grid(settings)) == 8
    assert settings.outsiders() == ["acme/brief"]


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        ({"quantize": {"scheme": "W3"}}, "quantize.scheme is 'W3', and should be 'W8A16'"),
        ({"quantize": {"scheme": ["FP8", 4]}}, "quantize.scheme.1 is 4"),
        ({"quantize": {"gguf": []}}, "quantize.gguf is []"),
        ({"quantize": {"gguf": True}}, "quantize.gguf is True, and should be 'F16'"),
        ({"merge": {"density": [0]}}, "merge.density.0 is 0"),
        ({"merge": {"partner": "rl"}}, "merge.partner: rl is none of base, sft, prefer"),
        ({"merge": {"partner": [["sft", "stf"]]}}, "merge.partner.0.1: stf is none of"),
        ({"merge": {"method": "slerp", "partner": [["sft", "base"]]}}, "merge: slerp takes one"),
    ],
)
def test_a_mistake_is_reported_once(values, fault):
    with pytest.raises(InputError) as refusal:
        parse_settings(values, "params.yaml")
    _, line = str(refusal.value).splitlines()
    assert line.strip().startswith(fault)


def test_a_lower_loss_is_better_and_its_margin_is_a_share_of_it():
    original, *trials = (
        Trial(name, loss, 0.0, size, LOSS)
        for name, loss, size in [("original", 0.2, 800), ("near", 0.21, 400), ("far", 0.25, 200)]
    )
    assert [smallest(trials, original, m).name for m in (0, 0.1, 0.3)] == ["near", "near", "far"]
    assert briefest([*trials, original], 0.5) == original
    assert as_records(trials)[0] == {"name": "near", "dev_loss_per_byte": 0.21, "bytes": 400}


def test_partial_credit_tells_apart_candidates_that_are_never_wholly_right():
    broken, sound = Trial("broken", 0, 2.0, 100, credit=0.1), Trial("sound", 0, 50, 200, credit=0.8)
    assert briefest([broken, sound], 0.01) == sound
    assert smallest([broken, sound], sound, 0.01) == sound
