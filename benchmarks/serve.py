"""Tokens a second through `nightschool serve` and the `openai` client, for one client and for 32.

Then the champion changes while the 32 go on asking, and the requests that fail are counted. The
clients stream their replies, and share the machine with the server.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from openai import APIError, AsyncOpenAI

from nightschool.config.general import ModelSettings
from nightschool.core.telemetry import disable_telemetry
from nightschool.core.workspace import Workspace
from nightschool.examples.word_problems import problems
from nightschool.models.checkpoint import Checkpoint, named_checkpoint
from nightschool.release.registry.folder_store import FolderStore
from nightschool.release.registry.ledger import Entry, new_id
from nightschool.release.registry.registry import Registry

SYSTEM = "Solve step by step."
CHANGE_SECONDS = 120
"""How long to wait for the new champion's first reply."""


@dataclass
class Load:
    """Clients that each ask again as soon as they are answered."""

    client: AsyncOpenAI
    questions: Iterator[str]
    max_tokens: int
    tokens: int = 0
    lost: int = 0
    answered_by: list[str] = field(default_factory=list)

    async def tokens_per_second(self, clients: int, requests_each: int) -> float:
        """Over the whole time from the first request to the last token, prompts included."""

        async def ask_in_turn() -> None:
            for _ in range(requests_each):
                await self.ask()

        started, before = time.perf_counter(), self.tokens
        await asyncio.gather(*(ask_in_turn() for _ in range(clients)))
        return (self.tokens - before) / (time.perf_counter() - started)

    async def until(self, clients: int, is_done: Callable[[], bool]) -> None:
        async def keep_asking() -> None:
            while not is_done():
                await self.ask()

        await asyncio.gather(*(keep_asking() for _ in range(clients)))

    async def ask(self) -> None:
        try:
            stream = await self.client.chat.completions.create(
                model="champion",
                messages=[{"role": "user", "content": next(self.questions)}],
                max_tokens=self.max_tokens,
                temperature=0.7,
                stream=True,
                stream_options={"include_usage": True},
            )
            chunks = [chunk async for chunk in stream]
        except APIError as error:
            print(error, file=sys.stderr)
            chunks = []
        if chunks and (usage := chunks[-1].usage):
            self.tokens += usage.completion_tokens
            self.answered_by.append(chunks[-1].model)
        else:
            self.lost += 1


def upload(registry: Registry, checkpoint: Checkpoint) -> Entry:
    """Store the model as a release that has passed no gate."""
    checkpoint.fetch_tokenizer()
    files = {path.name: path for path in checkpoint.folder().iterdir() if path.is_file()}
    release, scores = new_id(), {"accuracy": 0, "bytes": 0, "ci95": None}
    about = {"created": "", "why": "a benchmark", "stage": "sft", "content": checkpoint.content}
    registry.upload(release, files, {**about, "system": SYSTEM, "gate": scores, "test": scores})
    return Entry(release, checkpoint.content, release, release)


@contextmanager
def server(store: Path) -> Iterator[str]:
    command = [Path(sys.executable).with_name("nightschool"), "serve", "--store", store, "--port=0"]
    environment = os.environ | {"NIGHTSCHOOL_API_KEY": ""}
    with subprocess.Popen(
        list(map(str, command)), cwd=store, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            if not (line := process.stdout and process.stdout.readline()):
                sys.exit("The server did not start.")
            yield line.split()[-1]
        finally:
            process.terminate()


async def measure(
    url: str, registry: Registry, successor: Entry, options: argparse.Namespace
) -> dict[str, float]:
    questions = cycle(str(row["question"]) for row in problems("train", 1000))
    async with AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        load = Load(client, questions, options.max_tokens)
        await load.ask()  # A warm-up.
        alone = await load.tokens_per_second(1, requests_each=4)
        together = await load.tokens_per_second(options.clients, requests_each=2)

        before, started = len(load.answered_by), time.perf_counter()

        def has_changed() -> bool:
            is_late = time.perf_counter() > started + CHANGE_SECONDS
            return is_late or successor.id in load.answered_by

        asking = asyncio.create_task(load.until(options.clients, has_changed))
        await asyncio.sleep(1)
        registry.promote(successor, registry.ledger())
        await asking
    by_the_new = load.answered_by.count(successor.id)
    return {
        "one_client_tokens_per_s": alone,
        f"{options.clients}_clients_tokens_per_s": together,
        "ratio": together / alone,
        "answered_by_the_old_champion": len(load.answered_by) - before - by_the_new,
        "answered_by_the_new_champion": by_the_new,
        "requests": len(load.answered_by) + load.lost,
        "requests_lost": load.lost,
    }


def main() -> None:
    disable_telemetry()
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', '')}"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=ModelSettings().name, help="a hub name or a folder")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    name = str(Path(options.model).resolve()) if Path(options.model).is_dir() else options.model

    with TemporaryDirectory() as folder:
        checkpoint = named_checkpoint(Workspace(Path(folder)), name)
        registry = Registry(FolderStore(store := Path(folder, "releases")))
        registry.promote(upload(registry, checkpoint), registry.ledger())
        successor = upload(registry, checkpoint)
        with server(store) as url:
            measured = asyncio.run(measure(url, registry, successor, options))
    figures = {name: round(value, 2) for name, value in measured.items()}
    lines = [f"{name:<32}{value:>10}" for name, value in figures.items()]
    print(json.dumps(figures) if options.json else "\n".join(lines))


if __name__ == "__main__":
    main()
