"""Starting a peer, and giving it work. Between its turns it is paused, so it takes no core."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx


@dataclass(frozen=True)
class Work:
    prompts: list[tuple[int, ...]]
    samples: int
    max_tokens: int
    temperature: float
    stop_tokens: list[int]


Sampler = Callable[[Work], int]
"""Does the work, and returns the number of tokens that it sampled."""


class NotRunError(Exception):
    """A contender is missing, or has failed. The message says which."""


def require_package(python: str, package: str) -> None:
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({package!r}))"
    if not shutil.which(python) or subprocess.run([python, "-c", probe]).returncode:
        raise NotRunError(f"{python} has no {package}. Name a Python that has it with --peers")


def require_program(program: str) -> None:
    if not shutil.which(program):
        raise NotRunError(f"there is no {program}. Name it with --llama-server")


@contextmanager
def python_peer(
    python: str, engine: str, folder: Path, precision: str, threads: int
) -> Iterator[Sampler]:
    script = Path(__file__).with_name("sample_with.py")
    with _Process([python, script, engine, folder.resolve(), precision, threads]) as process:

        def sample(work: Work) -> int:
            assert process.stdin
            assert process.stdout
            with suppress(BrokenPipeError):
                process.stdin.write(f"{json.dumps(asdict(work))}\n".encode())
            if not (answer := process.stdout.readline()):
                raise process.failure()
            return int(answer)

        yield partial(process.turn, sample)


@contextmanager
def llama_cpp(program: str, gguf: Path, largest: Work, threads: int) -> Iterator[Sampler]:
    """llama-server with a slot for every sample. It reads a prompt once for all of its samples."""
    slots = len(largest.prompts) * largest.samples
    context = slots * (max(map(len, largest.prompts)) + largest.max_tokens + 1)
    with TemporaryDirectory() as folder:
        socket = str(Path(folder, "llama.sock"))
        command = [program, "--model", gguf.resolve(), "--host", socket, "--threads", threads]
        command += ["--parallel", slots, "--ctx-size", context, "--kv-unified", "--cache-ram", 0]
        transport = httpx.HTTPTransport(uds=socket)
        with (
            _Process([*command, "--offline", "--chat-template", "chatml"]) as process,
            httpx.Client(transport=transport, base_url="http://localhost", timeout=None) as client,
        ):

            def sample(work: Work) -> int:
                try:
                    with ThreadPoolExecutor(len(work.prompts)) as pool:
                        return sum(pool.map(partial(_complete, client, work), work.prompts))
                except httpx.HTTPError as error:
                    raise process.failure() from error

            while not _is_ready(client):
                if process.poll() is not None:
                    raise process.failure()
                time.sleep(0.1)
            yield partial(process.turn, sample)


def _complete(client: httpx.Client, work: Work, prompt: tuple[int, ...]) -> int:
    body = {
        "prompt": prompt,
        "n_cmpl": work.samples,
        "n_predict": work.max_tokens,
        "samplers": ["temperature"],
        "temperature": work.temperature,
        "cache_prompt": False,  # A slot would remember its prompt from the trial before.
        # The default parser fails the request if the model writes invalid UTF-8.
        "chat_parser": '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}',
        "response_fields": ["tokens_predicted"],
    }
    reply = client.post("/completion", json=body).raise_for_status().json()
    return sum(each["tokens_predicted"] for each in (reply if work.samples > 1 else [reply]))


def _is_ready(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False


class _Process(subprocess.Popen[bytes]):
    """A process group that logs to a file, and is killed on leaving the context."""

    def __init__(self, command: Sequence[object]) -> None:
        self._folder = TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            super().__init__(
                list(map(str, command)),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._folder.name,
                env=os.environ | {"HF_HUB_OFFLINE": "1"},
                process_group=0,
            )

    def turn(self, sample: Sampler, work: Work) -> int:
        self._signal(signal.SIGCONT)
        try:
            return sample(work)
        finally:
            self._signal(signal.SIGSTOP)

    def failure(self) -> NotRunError:
        lines = self._log.read_text(errors="replace").strip().splitlines()
        return NotRunError(f"it failed, and its log ends: {' / '.join(lines[-3:])}")

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGKILL)
        self.communicate()
        self._folder.cleanup()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)
