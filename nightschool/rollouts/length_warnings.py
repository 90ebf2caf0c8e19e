"""Warnings that a limit on length is too low for much of a stage's samples or training data."""

from nightschool.core.console import say

LARGE_SHARE = 0.1


def warn_of_cut_off(cut_off: int, samples: int, section: str, max_tokens: int) -> None:
    if cut_off > LARGE_SHARE * samples:
        say(
            f"warning: {cut_off:,} of {samples:,} samples ({cut_off / samples:.0%}) were cut off "
            f"at {max_tokens:,} tokens, so the model may not have reached its answer. "
            f"{_cure(section, 'max_tokens')}"
        )


def warn_of_dropped(dropped: int, total: int, what: str, section: str, max_length: int) -> None:
    if dropped > LARGE_SHARE * total:
        say(
            f"warning: {dropped:,} of {total:,} {what} ({dropped / total:.0%}) are longer than "
            f"{max_length:,} tokens, and are left out. {_cure(section, 'max_length')}"
        )


def _cure(section: str, setting: str) -> str:
    return f"Raise {section}.{setting}, or unset it and raise prompt.max_tokens."
