"""Whether one model's logits can teach another."""

import json

from nightschool.errors import InputError
from nightschool.models.checkpoint import Checkpoint


def check_student(student: Checkpoint, teacher: Checkpoint) -> None:
    """Every token of the teacher's must have the same id in the student. Sizes may differ."""
    ours, theirs = _token_ids(student), _token_ids(teacher)
    if differing := [token for token, number in theirs.items() if ours.get(token) != number]:
        raise InputError(
            f"The student {student.location} has another vocabulary than its teacher: "
            f"{len(differing)} tokens differ, such as {differing[0]!r}. Set distill.student to a "
            "model of the same family, or to null to prune the teacher itself."
        )


def _token_ids(checkpoint: Checkpoint) -> dict[str, int]:
    file = checkpoint.file("tokenizer.json")
    if file is None:
        raise InputError(
            f"{checkpoint.location} has no tokenizer.json, so its vocabulary cannot be compared "
            "for distillation. Save its tokenizer again with `save_pretrained`."
        )
    tokenizer = json.loads(file.read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    if isinstance(vocabulary, list):  # A Unigram model lists its tokens, with their scores.
        vocabulary = {token: number for number, (token, _) in enumerate(vocabulary)}
    return {**vocabulary, **{token["content"]: token["id"] for token in tokenizer["added_tokens"]}}
