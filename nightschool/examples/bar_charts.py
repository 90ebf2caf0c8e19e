"""The vision recipe's problems: questions about bar charts, which only the picture answers."""

import random
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageDraw

from nightschool.examples.files import write_problems

FILES = {"train": 200, "dev": 25, "gate": 25, "test": 50}
"""How many charts each file has. Each chart is asked `QUESTIONS` things."""

QUESTIONS, SIDE, MARGIN = 3, 256, 16
COLOURS = {
    "red": "#d62728",
    "blue": "#1f5fd6",
    "green": "#2ca02c",
    "yellow": "#f2d21b",
    "purple": "#8e3fbf",
    "black": "#111111",
}

Bars = list[tuple[str, int]]
"""Each bar's colour and height in pixels, from the left."""


def random_bars(rng: random.Random) -> Bars:
    count = rng.randint(2, 5)
    heights = [level + rng.randint(-8, 8) for level in rng.sample(range(40, 201, 40), count)]
    return list(zip(rng.sample(sorted(COLOURS), count), heights, strict=True))


def drawn(bars: Bars) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), "white")
    pen, floor = ImageDraw.Draw(image), SIDE - MARGIN
    pen.line([(MARGIN, MARGIN), (MARGIN, floor), (floor, floor)], "gray", 2)
    step = (floor - MARGIN) / len(bars)
    for number, (colour, height) in enumerate(bars):
        left = MARGIN + step * (number + 0.2)
        pen.rectangle((left, floor - height, left + 0.6 * step, floor), COLOURS[colour])
    return image


def facts(bars: Bars) -> dict[str, str]:
    by_height = sorted(bars, key=lambda bar: bar[1])
    return {
        "How many bars are there?": str(len(bars)),
        "What colour is the tallest bar?": by_height[-1][0],
        "What colour is the shortest bar?": by_height[0][0],
        "What colour is the first bar?": bars[0][0],
        "What colour is the last bar?": bars[-1][0],
    }


def write_bar_charts(folder: Path) -> None:
    (folder / "charts").mkdir(parents=True)
    for file, count in FILES.items():
        write_problems(folder, file, _problems(folder, file, count))


def _problems(folder: Path, file: str, count: int) -> Iterator[dict[str, object]]:
    rng = random.Random(f"bar charts: {file}")
    for number in range(count):
        bars, path = random_bars(rng), f"charts/{file}-{number}.png"
        drawn(bars).save(folder / path)
        for question, answer in rng.sample(sorted(facts(bars).items()), QUESTIONS):
            yield {"image": path, "question": question, "answer": answer}
