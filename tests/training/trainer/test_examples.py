import pytest

from nightschool.core.errors import InputError
from nightschool.data.tables import TRACES, write_rows
from nightschool.training.trainer.examples import calibration_tokens, encode, fitting_examples

SHORT = [{"question": f"{n}?", "response": "So."} for n in range(9)]
LONG = {"question": "?", "response": "So. " * 20}


def test_calibration_stops_reading_once_it_has_enough(chat, tmp_path):
    unreadable = {"question": "?", "response": "So.", "messages": "["}
    write_rows(path := tmp_path / "traces", [SHORT[0], LONG, SHORT[1], unreadable], TRACES)
    wanted = [encode(trace, chat)["input_ids"] for trace in SHORT[:2]]
    assert calibration_tokens(path, chat, 20, 2, "quantize") == wanted

    write_rows(path, [LONG], TRACES)
    with pytest.raises(InputError, match=r"Raise quantize\.max_length"):
        calibration_tokens(path, chat, 20, 2, "quantize")


def test_dropping_over_a_tenth_of_the_traces_gets_a_warning(chat, tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr("nightschool.rollouts.length_warnings.say", said.append)
    assert len(fitting_examples([*SHORT, LONG], chat, 20, "sft", tmp_path)) == 9
    assert not said
    assert len(fitting_examples([*SHORT[:3], LONG], chat, 20, "sft", tmp_path)) == 3
    assert "1 of 4 traces (25%) are longer than 20 tokens" in said[0]
    assert "Raise sft.max_length" in said[0]
