"""Every versioned part gives the result that was recorded under its version."""

from itertools import combinations

import pytest

from nightschool.pins.parts import VERSIONED

from .probes import PROBES
from .recordings import FOLDER, TOLERANCE, Recording, differences

pytestmark = pytest.mark.xdist_group("recorded")

EQUIVALENT = ("merge.method linear", "merge.method task_arithmetic")
"""A merge's weights sum to 1, so adding weighted task vectors to the base is a weighted mean."""


@pytest.mark.parametrize("name", VERSIONED)
def test_a_part_gives_its_recorded_result(name, probe, pytestconfig):
    recording = Recording(name)
    settle = recording.write if pytestconfig.getoption("record", False) else recording.check
    settle(VERSIONED[name].version, probe(name))


def test_no_probe_or_recording_outlives_its_part():
    assert set(PROBES) <= set(VERSIONED), "Delete the probe of a part that is gone."
    expected = {Recording(name).path for name in VERSIONED}
    assert set(FOLDER.glob("*.json")) <= expected, "Delete the recording of a part that is gone."


@pytest.mark.parametrize(
    "setting",
    ["rl.method", "rl.select", "rl.advantage", "merge.method", "distill.method", "quantize.method"],
)
def test_the_recordings_tell_a_settings_choices_apart(setting):
    """By the weights alone where they are recorded, since a count could differ by itself."""
    results = {n: Recording(n).read()["result"] for n in VERSIONED if n.startswith(f"{setting} ")}
    assert len(results) > 1
    for pair in combinations(results, 2):
        one, other = (results[name].get("weights", results[name]) for name in pair)
        assert any(differences(one, other, 30 * TOLERANCE)) == (pair != EQUIVALENT), pair


@pytest.mark.slow
@pytest.mark.parametrize("name", VERSIONED)
def test_a_recording_survives_more_rounding_error_than_processors_differ_by(name, probe):
    """A failure means that a sample, a rounding or a choice lies too near a boundary.

    Change the probe's seed or inputs, since its recording might not hold on another machine.
    """
    Recording(name).check(VERSIONED[name].version, probe(name, noise=2e-6))
