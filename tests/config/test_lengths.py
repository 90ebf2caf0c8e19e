from pathlib import Path

import pytest

from nightschool.config.lengths import length_warnings
from nightschool.config.settings import parse_whole, read_settings
from nightschool.core.errors import InputError
from nightschool.core.stages import STAGES
from nightschool.pins.settings import pinned_settings

ROOT = Path(__file__).parents[2]


def parsed(**values):
    return parse_whole(values, "test")


def lengths(values, key=""):
    if isinstance(values, list):
        values = dict(enumerate(values))
    for name, value in values.items() if isinstance(values, dict) else ():
        if name in ("max_tokens", "max_length"):
            yield f"{key}{name}", value
        yield from lengths(value, f"{key}{name}.")


def test_every_length_follows_unless_it_is_set_or_is_a_judges():
    source = {"path": "a.jsonl", "unlabelled": True, "teacher": {"model": "a/b"}}
    settings = parsed(
        prompt={"max_tokens": 8000},
        data={"sources": [source]},
        synthesize={"self_training": {}},
        select={"enabled": True},
        scorer={"enabled": True},
        merge={"max_tokens": 100},
        sft=None,
    )
    found = dict(lengths(settings.model_dump(exclude={"prompt"})))
    assert (found.pop("merge.max_tokens"), found.pop("data.sources.0.judge.max_tokens")) == (
        100,
        512,
    )
    assert found == {key: 8000 if key.endswith("tokens") else 9536 for key in found}
    assert {"data.sources.0.teacher.max_tokens", "synthesize.self_training.max_length"} <= {*found}


def test_other_settings_are_held_to_the_length_that_was_followed():
    assert parsed(prompt={"max_tokens": 8000}, rl={"length_schedule": [4000]}).rl.max_tokens == 8000
    with pytest.raises(InputError, match="length_schedule must grow"):
        parsed(prompt={"max_tokens": 100}, rl={"length_schedule": [200]})


@pytest.mark.parametrize("bad", [0, "8k", True])
def test_a_bad_length_is_reported_once(bad):
    with pytest.raises(InputError) as raised:
        parsed(prompt={"max_tokens": bad})
    assert [line.split()[0] for line in str(raised.value).splitlines()[1:]] == ["prompt.max_tokens"]


def test_only_the_stages_whose_own_values_change_get_another_pin():
    def changed(before, after):
        pins = [
            {n: pinned_settings(e, s.settings) for n, s in STAGES.items()} for e in (before, after)
        ]
        return {name for name in STAGES if pins[0][name] != pins[1][name]}

    assert changed(parsed(), parsed(prompt={"max_tokens": 512})) == set()
    own = {"difficulty": {"max_tokens": 64}, "sft": {"max_length": 2048}}
    kept = {*STAGES} - changed(parsed(**own), parsed(**own, prompt={"max_tokens": 900}))
    assert kept == {"ingest", "curate", "difficulty", "sft", "select", "search", "report"}


def test_raising_only_the_visible_lengths_warns_of_the_others():
    raised = {name: {"max_tokens": 8000} for name in ("difficulty", "synthesize", "rl", "evaluate")}
    settings = parsed(**raised, quantize={"scheme": ["W8A16", "W4A16"]})
    found = [(stage, "max_length" in text) for stage, text in length_warnings(settings)]
    cut, dropped = ["merge", "quantize"], ["sft", "distill", "quantize"]
    assert found == [(stage, False) for stage in cut] + [(stage, True) for stage in dropped]
    assert not [*length_warnings(parsed(**raised, prompt={"max_tokens": 8000}))]


def test_a_lower_limit_in_select_than_in_rl_is_warned_of():
    ((stage, warning),) = length_warnings(parsed(select={"enabled": True, "max_tokens": 64}))
    assert (stage, "over 64 tokens as wrong" in warning) == ("select", True)


@pytest.mark.parametrize("recipe", [ROOT / "params.yaml", *sorted(ROOT.glob("recipes/*.yaml"))])
def test_no_recipe_cuts_what_it_allows(recipe):
    assert not [*length_warnings(read_settings(recipe))]
