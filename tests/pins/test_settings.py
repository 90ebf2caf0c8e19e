import json
from pathlib import Path

import pytest
from pydantic import BaseModel, TypeAdapter

from nightschool.config.settings import Settings, parse_settings, read_settings
from nightschool.config.suggestions import _models_in
from nightschool.core.stages import STAGES
from nightschool.pins.settings import FIRST_DEFAULTS, pinned_settings

ROOT = Path(__file__).parents[2]
SECTIONS = {section for stage in STAGES.values() for section in stage.settings}


def defaults(model, prefix=""):
    for name, field in model.model_fields.items():
        key, sections = prefix + name, [inner for _, inner in _models_in(field.annotation)]
        for section in sections:
            yield from defaults(section, f"{key}.")
        if not (field.is_required() or isinstance(field.default, BaseModel)):
            yield (
                key,
                TypeAdapter(object).dump_python(field.default, mode="json", exclude_defaults=True),
            )


def test_each_default_is_the_one_that_its_setting_was_introduced_with():
    """Add a new setting to pins/defaults.json. A released default is never changed."""
    pinned = {key: value for key, value in defaults(Settings) if key.split(".")[0] in SECTIONS}
    assert pinned == FIRST_DEFAULTS


def test_defaults_are_left_out_even_where_the_user_wrote_them():
    written = {"seed": 0, "rl": {"steps": 100, "kl": 0.1, "lora": {"rank": 16}}, "sft": {}}
    found = pinned_settings(parse_settings(written, "test"), SECTIONS)
    assert found == {"rl": {"lora": {}, "kl": 0.1}}


@pytest.mark.parametrize("recipe", [ROOT / "params.yaml", *sorted(ROOT.glob("recipes/*.yaml"))])
def test_a_stage_reads_back_from_its_pin_the_settings_that_were_pinned(recipe):
    settings = read_settings(recipe)
    stored = json.loads(json.dumps(pinned_settings(settings, SECTIONS)))
    read_back = parse_settings(stored, "the pin")
    assert read_back.model_dump(include=SECTIONS) == settings.model_dump(include=SECTIONS)
