"""The verifier recipe's problems: routes that are hard to find, and easy to check.

Several chains of flights leave one city, and one of them reaches the goal. A model that writes from
left to right must choose its first flight before it has seen where that leads. This is the
path-star task of Bachmann and Nagarajan (2024).
"""

import random
from itertools import pairwise
from pathlib import Path

from nightschool.examples.files import write_problems

FILES = {"train": 800, "dev": 200, "gate": 100, "test": 200}
SOLVED = 160
"""How many of the training problems have a worked solution."""

CHAINS, FLIGHTS = 3, 3
CITIES = (
    *("Athens", "Berlin", "Boston", "Cairo", "Chicago", "Delhi", "Dublin", "Geneva"),
    *("London", "Madrid", "Miami", "Milan", "Moscow", "Paris", "Prague", "Rome"),
    *("Seattle", "Seoul", "Sydney", "Tokyo", "Toronto", "Venice", "Vienna", "Warsaw"),
)


def route_problem(rng: random.Random, *, solved: bool) -> dict[str, object]:
    start, *others = rng.sample(CITIES, 1 + CHAINS * FLIGHTS)
    chains = [[start, *others[number::CHAINS]] for number in range(CHAINS)]
    flights = [flight for chain in chains for flight in _flights(chain)]
    rng.shuffle(flights)
    route = chains[0]
    asked = f"On the way from {start} to {route[-1]}, which city comes first?"
    problem: dict[str, object] = {
        "question": f"Flights: {' '.join(flights)} {asked}",
        "answer": route[1],
    }
    return problem | {"solution": "Route: " + " ".join(_flights(route))} if solved else problem


def write_flights(folder: Path) -> None:
    for file, count in FILES.items():
        rng, solved = random.Random(f"flights: {file}"), SOLVED if file == "train" else 0
        write_problems(folder, file, (route_problem(rng, solved=n < solved) for n in range(count)))


def _flights(chain: list[str]) -> list[str]:
    return [f"{origin} to {destination}." for origin, destination in pairwise(chain)]
