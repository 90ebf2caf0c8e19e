"""The sql recipe's problems: a shop's database, and questions about it, from a seed."""

import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from nightschool.examples.files import write_problems
from nightschool.examples.word_problems import THINGS

DATABASE = "data/shop.sqlite"
FILES = {"train": 100, "dev": 16, "gate": 100, "test": 64}

SCHEMA = """
CREATE TABLE makers (id, maker, city);
CREATE TABLE goods (name, colour, price, stock, maker_id);
"""
COLOURS = ("black", "blue", "green", "red", "white", "yellow")
CITIES = ("Lagos", "Lima", "Oslo", "Pune", "Rome")
MAKERS = 10

_JOINED = "goods JOIN makers ON maker_id = id"
CONDITIONS = (
    ("cost more than {n}", "price > {n}"),
    ("cost less than {n}", "price < {n}"),
    ("cost at least {n}", "price >= {n}"),
    ("have more than {n} in stock", "stock > {n}"),
    ("have fewer than {n} in stock", "stock < {n}"),
    ("have at most {n} in stock", "stock <= {n}"),
)
KINDS = {
    "plain": ("goods that {holds}", "goods WHERE {test}"),
    "two tests": ("{colour} goods that {holds}", "goods WHERE colour = '{colour}' AND {test}"),
    "join": ("goods from {city} that {holds}", _JOINED + " WHERE city = '{city}' AND {test}"),
}
ASKS = (
    ("Name the {goods}.", "SELECT name FROM {rows}"),
    ("Count the {goods}.", "SELECT COUNT(*) FROM {rows}"),
    ("What is the average price of the {goods}?", "SELECT AVG(price) FROM {rows}"),
    ("What is the total stock of the {goods}?", "SELECT SUM(stock) FROM {rows}"),
    ("Name the dearest of the {goods}.", "SELECT name FROM {rows} ORDER BY price DESC LIMIT 1"),
)


def write_shop(root: Path) -> None:
    rng = random.Random("shop")
    (root / DATABASE).parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(root / DATABASE)) as database:
        _fill(database, rng)
        problems = _problems(database, rng)
        for file, count in FILES.items():
            write_problems(root / "data/raw", file, islice(problems, count))


def _fill(database: sqlite3.Connection, rng: random.Random) -> None:
    """Fill the shop. Prices and stocks all differ, so a wrong query is seldom right by luck."""
    kinds = [(thing, colour) for thing in THINGS for colour in COLOURS]
    prices, stocks = (rng.sample(range(1, 200), len(kinds)) for _ in range(2))
    makers = [(n, f"Maker {n}", CITIES[n % len(CITIES)]) for n in range(MAKERS)]
    goods = [
        (f"{thing} {number}", colour, prices[number], stocks[number], rng.randrange(MAKERS))
        for number, (thing, colour) in enumerate(kinds)
    ]
    with database:
        database.executescript(SCHEMA)
        database.executemany("INSERT INTO makers VALUES (?, ?, ?)", makers)
        database.executemany("INSERT INTO goods VALUES (?, ?, ?, ?, ?)", goods)


def _problems(database: sqlite3.Connection, rng: random.Random) -> Iterator[dict[str, object]]:
    """Distinct questions about the shop, each of which involves at least three goods."""
    asked = set()
    while True:
        kind, n = rng.choice(list(KINDS)), rng.randint(20, 180)
        holds, test = (each.format(n=n) for each in rng.choice(CONDITIONS))
        words = {"colour": rng.choice(COLOURS), "city": rng.choice(CITIES)}
        goods, rows = (each.format(holds=holds, test=test, **words) for each in KINDS[kind])
        question, query = (each.format(goods=goods, rows=rows) for each in rng.choice(ASKS))
        if question not in asked and len(database.execute(f"SELECT 1 FROM {rows}").fetchall()) > 2:
            asked.add(question)
            yield {"question": question, "answer": query, "solution": query, "tags": [kind]}
