"""The quickstart's problems: short stories of gaining and losing things, from a seed.

`python -m nightschool.examples.word_problems data/raw` writes the bundled files again.
"""

import random
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from nightschool.examples.files import write_problems

LARGEST = 15
FILES = {"train": 200, "dev": 40, "gate": 200, "test": 210}
LONG_RL_FILES = {"train": 800, "dev": 150, "gate": 200, "test": 400}
SHARE_WITH_SOLUTION = 0.85

# fmt: off
NAMES = (
    "Ada", "Ben", "Carla", "Dev", "Elena", "Farid", "Grace", "Hugo", "Ines", "Jun", "Kofi", "Lena",
    "Marco", "Nina", "Omar", "Priya", "Rosa", "Sam", "Tara", "Victor", "Wei", "Yara", "Zoe",
)
THINGS = (
    "apples", "beads", "books", "buttons", "cards", "coins", "cookies", "crayons", "eggs", "keys",
    "marbles", "pencils", "plums", "shells", "stamps", "stickers", "stones", "tickets",
)
# fmt: on
OPENINGS = (
    "{name} has {n} {things}.",
    "{name} starts with {n} {things}.",
    "There are {n} {things} in {name}'s bag.",
    "{name} keeps {n} {things} in a box.",
)
CHANGES = {
    "+": (
        "{name} buys {n} more.",
        "{name} finds {n} more.",
        "{friend} gives {name} {n} more.",
        "{name} gets {n} more from {friend}.",
        "{name} wins another {n}.",
    ),
    "-": (
        "{name} loses {n}.",
        "{name} sells {n} of them.",
        "{name} gives {n} to {friend}.",
        "{friend} takes {n} away.",
        "{name} throws out {n}.",
    ),
}
QUESTIONS = (
    "How many {things} does {name} have now?",
    "How many {things} does {name} end up with?",
    "How many {things} are there now?",
)


def word_problem(rng: random.Random) -> dict[str, object]:
    name, friend = rng.sample(NAMES, 2)
    words = {"name": name, "friend": friend, "things": rng.choice(THINGS)}
    steps = rng.randint(1, 3)
    held = rng.randint(3, LARGEST - 3)
    story = [rng.choice(OPENINGS).format(n=held, **words)]
    working = []
    for _ in range(steps):
        after = rng.choice([n for n in range(2, LARGEST + 1) if 2 <= abs(n - held) <= 9])
        sign, change = "+" if after > held else "-", abs(after - held)
        story.append(rng.choice(CHANGES[sign]).format(n=change, **words))
        working.append(f"{held} {sign} {change} = {after}")
        held = after
    story.append(rng.choice(QUESTIONS).format(**words))
    return {
        "question": " ".join(story),
        "answer": str(held),
        "solution": "\n".join(working),
        "tags": [f"{steps}-step"],
    }


def problems(file: str, count: int, seed: str = "word problems") -> Iterator[dict[str, object]]:
    """Generate a split's problems. Only train's first `FILES["train"]` may have a solution."""
    rng = random.Random(f"{seed}: {file}")
    for number in range(count):
        problem = word_problem(rng)
        if rng.random() >= SHARE_WITH_SOLUTION or file != "train" or number >= FILES["train"]:
            del problem["solution"]
        yield problem


def write_word_problems(
    folder: Path, files: Mapping[str, int] = FILES, seed: str = "word problems"
) -> None:
    for file, count in files.items():
        write_problems(folder, file, problems(file, count, seed))


if __name__ == "__main__":
    write_word_problems(Path(sys.argv[1]))
