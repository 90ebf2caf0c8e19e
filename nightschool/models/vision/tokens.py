"""Images as token ids.

Each position of an image has an id beyond any vocabulary, made of the image's name and the
position's number. Equal images are then equal tokens, so the sample cache, shared prefixes, packing
and every trainer treat a prompt with images like any other. Only the embedding layer differs.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

from nightschool.core.errors import InputError
from nightschool.core.images import NAME_DIGITS, ImageStore
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.vision.families import Family, family_of
from nightschool.types.sampling import Tokens

FIRST_ID = 2**62
MOST_POSITIONS = 2**14


def first_id(name: str) -> int:
    return FIRST_ID + int(name, 16) * MOST_POSITIONS


def name_of(token: int) -> str:
    return f"{(token - FIRST_ID) // MOST_POSITIONS:0{NAME_DIGITS}x}"


def store_of(checkpoint: Checkpoint) -> ImageStore:
    if checkpoint.images is None:
        raise InputError(f"{checkpoint.location} cannot be shown images here.")
    return checkpoint.images


class ImageTokens:
    """Puts each image's tokens where the chat template has left one placeholder for it."""

    def __init__(self, checkpoint: Checkpoint, encode: Callable[[str], Tokens]) -> None:
        self.checkpoint, self._encode = checkpoint, encode
        self._layouts: dict[tuple[int, int], Tokens] = {}

    @cached_property
    def family(self) -> Family:
        return family_of(self.checkpoint)

    def of(self, name: str) -> Tokens:
        """The image's own ids, among the tokens that its family writes around and between them."""
        if (size := store_of(self.checkpoint).size(name)) not in self._layouts:
            self._layouts[size] = self._encode(self.family.layout(*size))
        layout, placeholder = self._layouts[size], self.family.placeholder
        if layout.count(placeholder) > MOST_POSITIONS:
            raise InputError(
                f"An image takes over {MOST_POSITIONS:,} tokens. Set model.image_size."
            )
        ids = iter(range(first_id(name), first_id(name) + MOST_POSITIONS))
        return tuple(next(ids) if token == placeholder else token for token in layout)

    def spans(self, tokens: Tokens, names: Sequence[str]) -> list[Tokens]:
        """What stands in the prompt for each of the template's tokens."""
        placeholder = self.family.placeholder
        if tokens.count(placeholder) != len(names):
            raise InputError(
                f"The chat template of {self.checkpoint.location} marks "
                f"{tokens.count(placeholder)} images where there are {len(names)}. Use the model's "
                "own template."
            )
        images = map(self.of, names)
        return [next(images) if token == placeholder else (token,) for token in tokens]

    def with_placeholders(self, prompt: Tokens) -> tuple[Tokens, list[str]]:
        """The reverse of `spans`, for an engine that runs the model's own processor."""
        tokens: list[int] = []
        names: list[str] = []
        place = 0
        while place < len(prompt):
            if (token := prompt[place]) < FIRST_ID:
                tokens.append(token)
                place += 1
                continue
            names.append(name_of(token))
            before = (span := self.of(names[-1])).index(token)
            tokens[len(tokens) - before :] = [self.family.placeholder]
            place += len(span) - before
        return tuple(tokens), names
