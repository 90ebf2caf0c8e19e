import pytest
from dvc.utils.serialize import parse_yaml

from nightschool.config.editing import edited


@pytest.mark.parametrize("path", ["hf://owner/name", "s3://bucket/rows.csv", "part-?.csv"])
def test_dvc_reads_what_set_writes_between_braces(tmp_path, path):
    params = tmp_path / "params.yaml"
    params.write_text("model: {name: a/b}\n")
    text = edited(params, [f"data.sources=[{{path: {path}, grader: mine.py:grade}}]"])
    assert parse_yaml(text, params)["data"]["sources"] == [
        {"path": path, "grader": "mine.py:grade"}
    ]
