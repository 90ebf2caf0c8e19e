import hashlib
import subprocess
import sys

import pytest
from pydantic import ValidationError

from nightschool.config.stages.data import DataSettings
from nightschool.core.errors import InputError
from nightschool.data.sources.catalogue import catalogue
from nightschool.pins.inputs import fingerprint


def data(*sources):
    return DataSettings.model_validate({"sources": list(sources)})


def content_hash(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def root(tmp_path):
    names = "a.jsonl b.csv.gz x/train.jsonl y/train.jsonl y/c.csv y/c.json old.xls"
    clutter = "README.md .hidden.csv ~$a.xlsx a.jsonl.dvc .ipynb_checkpoints/a.jsonl"
    for name in f"{names} {clutter}".split():
        path = tmp_path / "data/raw" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    (tmp_path / "empty").mkdir()
    return tmp_path


def found(root, *sources):
    return [origin for origin in catalogue(root, data(*sources).sources) if origin.readable]


def test_each_file_in_a_folder_is_a_source_with_its_own_name(root):
    names = [origin.source for origin in found(root, "data/raw")]
    assert names == ["a", "b", "x-train", "c.csv", "c.json", "y-train"]


def test_a_name_makes_one_source_of_a_glob(root):
    origins = found(root, {"path": "data/**/train.*", "name": "ours"})
    assert [(origin.address, origin.source) for origin in origins] == [
        ("data/raw/x/train.jsonl", "ours"),
        ("data/raw/y/train.jsonl", "ours"),
    ]


@pytest.mark.parametrize("order", [list, reversed])
def test_a_file_is_read_once_with_its_narrowest_entry(root, order):
    entries = [
        "data/raw",
        {"path": "data/raw/y/", "role": "dev"},
        {"path": str(root / "empty/../data/raw/y/c.csv"), "role": "test"},
    ]
    roles = sorted(origin.settings.role for origin in found(root, *order(entries)))
    assert roles == ["dev", "dev", "split", "split", "split", "test"]


def test_two_entries_for_one_file_must_agree(root):
    with pytest.raises(InputError, match="twice, with different settings"):
        found(root, "data/raw/a.jsonl", {"path": "./data/raw/a.jsonl", "role": "test"})


def test_links_are_followed_but_not_in_circles(root):
    (root / "empty/linked").symlink_to(root / "data/raw/x")
    (root / "empty/loop").symlink_to(root / "empty")
    assert [origin.address for origin in found(root, "empty")] == ["empty/linked/train.jsonl"]
    (root / "empty/gone.csv").symlink_to(root / "nowhere")
    with pytest.raises(InputError, match="link to nothing"):
        found(root, "empty")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("data/none.csv", "does not exist"),
        ("empty", "holds no file"),
        ("data/*.tsv", "matches no file"),
        ("data/raw/*.xls", "no file named as JSON Lines"),
        ("x" * 5000, "cannot be read"),
    ],
    ids=range(5),
)
def test_a_source_with_nothing_to_read_is_an_error(root, path, message):
    with pytest.raises(InputError, match=message):
        fingerprint(root, data(path), content_hash)


def test_the_fingerprint_follows_content_and_not_location(root, tmp_path_factory):
    before = fingerprint(root, DataSettings(), content_hash)
    assert before["data/raw/old.xls"] == "skipped"
    moved = root.rename(tmp_path_factory.mktemp("elsewhere") / "w")
    (moved / "data/raw/README.md").write_text("edited")
    assert fingerprint(moved, DataSettings(), content_hash) == before

    (moved / "data/raw/a.jsonl").write_text("edited")
    after = fingerprint(moved, DataSettings(), content_hash)
    assert [address for address in after if after[address] != before[address]] == [
        "data/raw/a.jsonl"
    ]


def test_fingerprinting_local_files_imports_nothing_heavy(root):
    script = """
import pathlib, sys
from nightschool.config.stages.data import DataSettings
from nightschool.pins.inputs import fingerprint
assert fingerprint(pathlib.Path(), DataSettings(), str)
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()
    assert not {"pyarrow", "boto3", "datasets", "huggingface_hub", "openpyxl"} & set(modules)


def test_settings_survive_the_pin():
    settings = data(
        "data/raw",
        {"path": "a.csv", "role": "test", "cap": 5, "columns": {"choices": ["a", "b"]}},
        {"path": "hf://openai/gsm8k", "config": "main", "split": "train"},
    )
    assert DataSettings.model_validate(settings.model_dump(mode="json")) == settings
    assert DataSettings.model_validate({"sources": "data/raw"}) == DataSettings()


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([], "at least 1 item"),
        ([{"path": "a.csv", "split": "test"}], "set role"),
        ([{"path": "a.csv", "cap": 0}], "greater than 0"),
        ([{"path": "a.csv", "encoding": "base64"}], "not a text encoding"),
        (["https://example.org/a.csv"], "Download"),
        ([{"path": "a", "name": "n"}, {"path": "b", "name": "n"}], "2 sources are named n"),
    ],
)
def test_wrong_settings_are_explained(sources, message):
    with pytest.raises(ValidationError, match=message):
        data(*sources)
