"""The chat format: prompts, stop tokens, and where reasoning ends and the answer starts."""

THINK_OPEN = "<think>"
THINK_CLOSE = "</think>"


def split_reasoning(response: str) -> tuple[str, str]:
    """The reasoning and what follows it. Reasoning that never closes leaves no answer."""
    reasoning, closed, answer = response.rpartition(THINK_CLOSE)
    answer, reopened, unfinished = answer.partition(THINK_OPEN)
    if reopened:
        return reasoning + closed + answer + reopened + unfinished, ""
    return reasoning + closed, answer
