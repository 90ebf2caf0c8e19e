"""docs/settings.md against the fields that it is generated from."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from nightschool.config.base import Section
from nightschool.config.expectations import Expectation, Expectations
from nightschool.config.stages.training import SftSettings


@pytest.fixture(scope="module")
def reference():
    script = Path(__file__).parents[2] / "scripts/settings_reference.py"
    return SimpleNamespace(**runpy.run_path(str(script)))


class Undocumented(Section):
    first: int = 1
    second: int = 2
    """This describes only the field above it."""


class Redeclared(SftSettings):
    epochs: float = 3.0


def test_the_reference_is_up_to_date(reference):
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "Run `make docs`."


@pytest.mark.parametrize(("model", "name"), [(Undocumented, "first"), (Redeclared, "epochs")])
def test_a_setting_without_a_docstring_is_refused(model, name, reference):
    with pytest.raises(SystemExit, match=f"{model.__name__}.{name} needs a docstring"):
        reference.docstring(model, name)


def test_the_keys_of_expectations_have_docstrings(reference):
    for model in (Expectations, Expectation):
        assert all(reference.docstring(model, name) for name in model.model_fields)


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("sft", "| `learning_rate` | number > 0 | `2e-5` | The peak learning rate"),
        ("sft", "| `batch_size` | integer > 0 | `16` | The training examples"),
        ("prefer", "| `batch_size` | integer > 0 | `16` | The pairs"),
        ("quantize", "| `method` | `gptq`, `awq`, `rtn` or a list of them | `gptq` |"),
        ("data", "| `sources` | list of [section](#datasourcesn) | `[{path: data/raw}]` |"),
        ("data.sources.N", "| `path` | text | required |"),
        ("rl.rewards.NAME", "| `weight` | number | `1.0` |"),
    ],
)
def test_a_row_gives_the_type_the_default_and_the_stages_own_meaning(heading, row, reference):
    page = reference.PAGE.read_text(encoding="utf-8")
    assert row in page.partition(f"# `{heading}`\n")[2].partition("\n#")[0]
