"""A `timing` as a table and as sentences, which the terminal, the page and the card each escape."""

from collections.abc import Mapping
from typing import Any

from nightschool.core.text import printable
from nightschool.evaluation.report.figures import number
from nightschool.evaluation.report.tables import Table

CLEAR = 1.1
"""A model counts as faster or slower only if it is so by this factor in every trial."""

Timing = Mapping[str, Any]


def speed_claim(timing: Timing | None, name: str) -> str:
    """The verdict's words on a whole answer. Only interleaved trials that agree give any."""
    if not timing or not timing["interleaved"]:
        return ""
    figures, first = timing["models"][name], next(iter(timing["models"].values()))
    where = "" if _engine(figures) == _engine(first) else f" in {_engine(figures)}"
    match _direction(figures, "speed_up"):
        case 1:
            return f"answers {_times(figures['speed_up'])} as fast{where}"
        case -1:
            return f"takes {_times(1 / figures['speed_up'])} as long to answer{where}"
    return ""


def speed_sentences(timing: Timing, name: str) -> list[str]:
    """How long the model takes for an answer beside the first model, and what makes that so."""
    first = next(iter(timing["models"]))
    ours, theirs = timing["models"][name], timing["models"][first]
    direction, (low, high) = _direction(ours, "speed_up"), ours["speed_up_range"]
    standing = {
        1: f"{_times(ours['speed_up'])} as fast ({_factor(low)} to {_factor(high)}",
        -1: f"{_times(1 / ours['speed_up'])} as long ({_factor(1 / high)} to {_factor(1 / low)}",
        0: f"no clear difference ({low:.2f} to {high:.2f} times as fast",
    }[direction]
    sentences = [
        f"A whole answer takes {name} {number(ours['seconds_per_answer'])} s and {first} "
        f"{number(theirs['seconds_per_answer'])} s: {standing} in {timing['trials']} trials).",
        _cause(ours, theirs, is_faster=direction > 0),
    ]
    if _engine(ours) != _engine(theirs):
        sentences.append(
            f"The engines differ: {name} ran in {_engine(ours)}, and {first} in {_engine(theirs)}."
        )
    if not timing["interleaved"]:
        sentences.append(
            "The models could not be loaded together, and were timed one after the other, so a "
            "change in the machine's load may be part of any difference."
        )
    return sentences


def timing_table(timing: Timing) -> Table:
    keys = "seconds_per_answer", "tokens_per_second", "throughput"
    rows = [
        [printable(name), *(_cell(figures, key) for key in keys)]
        for name, figures in timing["models"].items()
    ]
    trials = f"{timing['trials']}{' interleaved' * timing['interleaved']} trials"
    headings = ["model", "seconds an answer", "tok/s alone", f"tok/s, {timing['batch']} at once"]
    return Table(f"Speed, with its range in {trials}", headings, rows)


def method(timing: Timing) -> str:
    return (
        f"Each model wrote its own answers to {timing['questions']} held-out questions of typical "
        "length, one at a time, and the seconds include reading the prompt. The last column is "
        f"the throughput of {timing['batch']} requests of up to {timing['batch_tokens']} tokens, "
        f"prompts included. The machine was {timing['machine']}."
    )


def _cause(ours: Mapping[str, Any], theirs: Mapping[str, Any], *, is_faster: bool) -> str:
    """Whether the answers are shorter, the tokens faster, or both."""
    own, other = ours["tokens_per_answer"], theirs["tokens_per_answer"]
    lengths, rate = f"{own:,.0f} tokens against {other:,.0f}", ours["tokens_per_second_ratio"]
    if rate is None:
        return f"Its answers have {lengths}, which is too few to time a token."
    direction, is_shorter = _direction(ours, "tokens_per_second_ratio"), other >= CLEAR * own
    if is_faster and is_shorter and direction <= 0:
        return f"That comes from shorter answers ({lengths}), and not from faster tokens."
    if is_faster and is_shorter and other / own > rate:
        return (
            f"That comes more from shorter answers ({lengths}) than from faster tokens "
            f"({_times(rate)} as many a second)."
        )
    pace = {
        1: f"it writes {_times(rate)} as many tokens a second",
        -1: f"each token takes {_times(1 / rate)} as long",
        0: "its tokens a second do not clearly differ",
    }[direction]
    return f"Its answers have {lengths}, and {pace}."


def _direction(figures: Mapping[str, Any], ratio: str) -> int:
    """1 if the ratio shows a faster model in every trial, -1 if a slower one, and otherwise 0."""
    low, high = figures[f"{ratio}_range"] or (1, 1)
    return 1 if low >= CLEAR else -1 if high <= 1 / CLEAR else 0


def _factor(ratio: float) -> str:
    return f"{ratio:.0f}" if ratio >= 9.95 else f"{ratio:.1f}"


def _times(ratio: float) -> str:
    return f"{_factor(ratio)} times"


def _engine(figures: Mapping[str, Any]) -> str:
    names = {"torch": "the embedded engine", "vllm": "vLLM", "llama.cpp": "llama-server"}
    engine: str = figures["engine"]
    return names.get(engine.split()[0], engine)


def _cell(figures: Mapping[str, Any], key: str) -> str:
    if not figures[key]:
        return ""
    ends = figures[f"{key}_range"]
    return number(figures[key]) + (f" ({'-'.join(map(number, ends))})" if ends else "")
