"""Each form of a release, its weights and its GGUF file, is judged and tried, or said not to be."""

import json
import shutil
from functools import cache

import pytest

from nightschool.compression.gguf.convert import write_gguf
from nightschool.core.errors import NightschoolError
from nightschool.core.workspace import GGUF
from nightschool.flows.commands.releases import releases, rollback
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model
from nightschool.release import trial
from nightschool.release.gate.candidate import Candidate
from nightschool.release.registry.ledger import Entry
from nightschool.release.trial import QUESTION, TrialError

WIDE_MARGIN = "release.gate.margin=0.2"


@pytest.fixture(scope="module")
def gguf(smoke, tmp_path_factory):
    """Gives the content of a real GGUF file of one of the smoke recipe's models."""
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on PATH; .ci/llama-server fetches it")

    @cache
    def gguf(model, kind):
        checkpoint = Checkpoint(str(smoke / "models" / model), None, model)
        file = tmp_path_factory.mktemp("gguf") / GGUF
        write_gguf(load_model(checkpoint), ChatFormat.load(checkpoint, ""), kind, file)
        return file.read_bytes()

    return gguf


@pytest.fixture
def without_llama_cpp(monkeypatch):
    monkeypatch.setattr(trial, "PROGRAM", "no-llama-server")


def listed(night, capsys, as_json=True):
    capsys.readouterr()
    releases(as_json, night.registry.store.address)
    printed = capsys.readouterr().out
    return json.loads(printed)["releases"] if as_json else printed


def test_a_release_says_which_forms_were_tried(night, without_llama_cpp, capsys):
    outcome = night("teacher", gguf=b"one")
    assert outcome.decision == "promoted"
    assert "Its GGUF file was not judged or tried" in outcome.why
    (release,) = listed(night, capsys)
    assert release["tried"]["transformers"]["question"] == QUESTION
    assert release["tried"]["transformers"]["reply"]
    assert release["tried"]["gguf"] is release["gguf"]["gate"] is None
    (row,) = [line for line in listed(night, capsys, False).splitlines() if "its GGUF" in line]
    assert "not judged" in row
    assert "25.0%" in row

    assert night("teacher", gguf=b"one").decision == "unchanged"
    assert "cannot be judged without llama-server" in night("teacher", gguf=b"two").why
    without = night("teacher")
    assert (without.decision, without.release) == ("rejected", outcome.release)
    assert without.why.endswith("without its GGUF file.")


def test_a_decision_from_before_the_gate_saw_gguf_files_stands(
    night, without_llama_cpp, monkeypatch
):
    describe = Candidate.description
    with monkeypatch.context() as patch:
        patch.setattr(Candidate, "case", property(lambda self: self.case_of_weights))
        patch.setattr(
            Candidate,
            "description",
            lambda self: {key: part for key, part in describe(self).items() if key != "gguf"},
        )
        night("teacher", gguf=b"one")
    decisions = [night("teacher", gguf=file).decision for file in (b"one", b"two", None)]
    assert decisions == ["unchanged", "rejected", "rejected"]


def test_a_release_that_does_not_load_moves_no_pointer(night, monkeypatch):
    """The gate's answers may all be cached, and so do not show that the model still loads."""
    upload = night.registry.upload

    def without_weights(release, files, *rest):
        upload(release, files | {"model.safetensors": b"cut"}, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(night.registry, "upload", without_weights)
        with pytest.raises(TrialError, match=r"not changed, because the Hugging Face model of"):
            night("teacher")
    assert [key for key in night.registry.store.files() if "decisions/" not in key] == []
    assert night("teacher").decision == "promoted"


@pytest.mark.slow
def test_a_release_that_was_never_tried_is_tried_before_a_rollback(night):
    registry, first = night.registry, night("teacher").release
    about = registry.manifest(first)
    about["tried"] = {"transformers": None}
    teacher = {file.name: file for file in night.workspace.model("quantize").iterdir()}
    good, cut, last = (f"20300101-00000{number}-000000" for number in range(3))
    for release, files in {good: {}, cut: {"model.safetensors": b"cut"}, last: {}}.items():
        registry.upload(release, teacher | files, about | {"id": release})
        registry.promote(Entry(release, release, release, first), registry.ledger())

    with pytest.raises(TrialError, match=r"(?s)does not run.*--no-load"):
        rollback(None, registry.store.address)
    assert registry.ledger().champion == last
    rollback(good, registry.store.address)
    assert registry.ledger().champion == good


@pytest.mark.slow
def test_a_new_gguf_file_of_the_same_weights_is_judged_against_the_champions(night, gguf, capsys):
    first = night("teacher", WIDE_MARGIN, gguf=gguf("teacher", "F16"))
    assert first.decision == "promoted"
    worse = night("teacher", gguf=gguf("base", "Q8_0"))
    assert worse.decision == "rejected"
    assert "for the champion's GGUF file on 60 gate problems, a significant loss" in worse.why
    assert "smaller while within" in night("teacher", gguf=gguf("teacher", "Q8_0")).why

    newer, older = listed(night, capsys)
    assert newer["gate"] == older["gate"]
    assert newer["gguf"]["gate"]["bytes"] == len(gguf("teacher", "Q8_0"))
    assert newer["tried"]["gguf"]["reply"]

    night.registry.rollback(None)
    again = night("teacher", gguf=gguf("teacher", "Q8_0"), problems=61)
    assert (again.decision, again.release) == ("rejected", first.release)
    assert "was rolled back" in again.why


@pytest.mark.slow
def test_good_weights_do_not_carry_a_bad_gguf_file(night, gguf):
    with pytest.raises(NightschoolError, match=r"could not load model\.gguf"):
        night("teacher", WIDE_MARGIN, gguf=gguf("teacher", "F16")[:1000])
    assert night.registry.ledger().champion is None

    first = night("teacher")
    outcome = night("teacher", half=True, gguf=gguf("base", "F16"))
    assert (outcome.decision, outcome.release) == ("rejected", first.release)
    assert "smaller while within" in outcome.why
    assert outcome.why.count("a significant loss") == 1
    assert night("teacher", gguf=gguf("teacher", "F16")).decision == "promoted"


@pytest.mark.slow
def test_a_first_releases_gguf_file_is_held_to_its_own_weights(night, gguf):
    outcome = night("teacher", "release.gate.min_format_rate=0", gguf=gguf("base", "F16"))
    assert (outcome.decision, outcome.release) == ("rejected", None)
    assert "for its own weights" in outcome.why
    assert night("teacher", gguf=gguf("teacher", "Q8_0")).decision == "promoted"


@pytest.mark.slow
def test_a_champions_gguf_file_that_never_ran_can_be_replaced(night, gguf, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(trial, "PROGRAM", "no-llama-server")
        first = night("teacher", gguf=gguf("teacher", "F16")[:1000])
    assert night("teacher", gguf=gguf("teacher", "F16")).decision == "promoted"
    with pytest.raises(TrialError, match=f"the GGUF file of {first.release} does not run"):
        rollback(None, night.registry.store.address)
