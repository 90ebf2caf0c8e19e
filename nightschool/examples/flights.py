"""The verifier recipe's problems: routes that are hard to find, and easy to check.

Three routes of two flights leave one city, and one of them reaches the goal. A model that writes
from left to right must choose its first flight before it has seen where that leads. This is the
path-star task of Bachmann and Nagarajan (2024).
"""

import random
from itertools import pairwise
from pathlib import Path

from nightschool.examples.files import write_problems

FILES = {"train": 800, "dev": 200, "gate": 100, "test": 200}
SOLVED = 96
"""How many of the training problems have a worked solution."""

GOALS = ("Cairo", "Sydney", "Tokyo")
CITIES = (
    *("Athens", "Berlin", "Boston", "Chicago", "Delhi", "Dublin", "Geneva", "London", "Madrid"),
    *("Miami", "Milan", "Moscow", "Paris", "Prague", "Rome", "Seattle", "Venice", "Vienna"),
)


def route_problem(rng: random.Random, *, solved: bool) -> dict[str, object]:
    start, *stops = rng.sample(CITIES, 1 + len(GOALS))
    routes = [(start, stop, goal) for stop, goal in zip(stops, GOALS, strict=True)]
    flights = [flight for route in routes for flight in _flights(route)]
    rng.shuffle(flights)
    _, stop, goal = route = rng.choice(routes)
    question = f"Flights: {' '.join(flights)} Where do I change on the way from {start} to {goal}?"
    problem: dict[str, object] = {"question": question, "answer": stop}
    return problem | {"solution": "Route: " + " ".join(_flights(route))} if solved else problem


def write_flights(folder: Path) -> None:
    for file, count in FILES.items():
        rng, solved = random.Random(f"flights: {file}"), SOLVED if file == "train" else 0
        write_problems(folder, file, (route_problem(rng, solved=n < solved) for n in range(count)))


def _flights(route: tuple[str, ...]) -> list[str]:
    return [f"{origin} to {destination}." for origin, destination in pairwise(route)]
