"""Checking that two models give each token the same id."""

import json

from nightschool.core.errors import InputError
from nightschool.models.checkpoint import Checkpoint


def check_student(student: Checkpoint, teacher: Checkpoint) -> None:
    if differing := differing_tokens(student, teacher):
        raise InputError(
            f"The student {student.location} has another vocabulary than its teacher: "
            f"{len(differing)} tokens differ, such as {differing[0]!r}. Set distill.method=text, "
            "which takes any tokenizer, or distill.student to a model of the same family."
        )


def differing_tokens(model: Checkpoint, reference: Checkpoint) -> list[str]:
    """The reference's tokens that the model lacks or gives another id. It may have extra tokens."""
    ours = token_ids(model)
    return [token for token, number in token_ids(reference).items() if ours.get(token) != number]


def token_ids(checkpoint: Checkpoint) -> dict[str, int]:
    file = checkpoint.file("tokenizer.json")
    if file is None:
        raise InputError(
            f"{checkpoint.location} has no tokenizer.json, so its vocabulary cannot be compared "
            "with another's. Save its tokenizer again with `save_pretrained`."
        )
    tokenizer = json.loads(file.read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    if isinstance(vocabulary, list):  # A Unigram model lists its tokens, with their scores.
        vocabulary = {token: number for number, (token, _) in enumerate(vocabulary)}
    return {**vocabulary, **{token["content"]: token["id"] for token in tokenizer["added_tokens"]}}
