"""The engine that samples a GGUF file, through a `llama-server` of its own."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from nightschool.config.runtime import RuntimeSettings
from nightschool.core.errors import InputError, NightschoolError
from nightschool.core.hashing import digest
from nightschool.engines.jobs import Job, JobQueue
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.types.sampling import Request, Sample, Sampling

PROGRAM = "llama-server"

MOST_SLOTS = 64
"""The most requests that llama.cpp runs at once. Each of its slots reserves a whole context."""

# A shell wrapper that kills the server when its stdin closes, which happens however this process
# ends, `kill -9` included.
_UNTIL_STDIN_CLOSES = 'exec 3<&0; { read -r _ <&3; kill -KILL 0; } & exec "$@"'

# llama-server's default parser fails the request if the model writes invalid UTF-8.
_PARSE_NOTHING = '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}'

_LONGROPE_THRESHOLD = "phi3.rope.scaling.original_context_length"

MOST_CONTEXT = 2**17
"""The tokens that all slots together reserve, unless one alone needs more."""


def llama_server_version() -> str | None:
    """The version of llama-server, or None if it is not on the PATH."""
    if not shutil.which(PROGRAM):
        return None
    said = subprocess.run([PROGRAM, "--version"], capture_output=True, text=True, errors="replace")
    found = re.search(r"^version: (.+)", said.stderr + said.stdout, re.MULTILINE)
    return found[1] if found else "unknown"


@contextmanager
def llama_server(
    gguf: Path, chat: ChatFormat, runtime: RuntimeSettings, window: int
) -> Iterator["LlamaEngine"]:
    """Run llama-server on a Unix socket. `window` is the most tokens in a prompt and its sample."""
    if not shutil.which(PROGRAM):
        raise InputError(f"{PROGRAM} is not on the PATH. Install llama.cpp to run a GGUF file.")
    import torch  # Imported late, so that a stage whose samples are cached never does.

    slots = min(runtime.batch_size, MOST_SLOTS, max(1, MOST_CONTEXT // window))
    with TemporaryDirectory() as folder:
        socket, log = Path(folder, "llama.sock"), Path(folder, "log")
        options = {
            "--model": gguf.resolve(),
            "--host": socket,
            "--parallel": slots,
            "--ctx-size": slots * (window + 1),  # llama.cpp leaves a slot's last position unused.
            "--threads": torch.get_num_threads(),
            "--cache-ram": 0,
            # llama-server refuses a template that it cannot parse, and token ids need none.
            "--chat-template": "chatml",
            **({"--device": "none"} if runtime.device == "cpu" else {}),
            **_short_rope(gguf, window),
        }
        # Without a unified KV cache, llama.cpp splits the batch at every idle slot.
        flags = ["--offline", "--no-warmup", "--kv-unified"]
        arguments = [str(part) for option in options.items() for part in option]
        transport = httpx.HTTPTransport(uds=str(socket))
        with (
            _running([PROGRAM, *flags, *arguments], log) as process,
            httpx.Client(transport=transport, base_url="http://localhost", timeout=None) as client,
        ):
            while not _is_ready(client):
                if process.poll() is not None:
                    raise _failure(f"could not load {gguf.name}", log)
                time.sleep(0.05)
            yield LlamaEngine(client, chat, slots, log)


class LlamaEngine:
    def __init__(self, client: httpx.Client, chat: ChatFormat, slots: int, log: Path) -> None:
        self._client = client
        self._chat = chat
        self._slots = slots
        self._log = log
        self.context: int = client.get("/props").json()["default_generation_settings"]["n_ctx"]

    def generate(
        self, requests: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[Request, Sample]]:
        sampling.refuse_logprobs("llama.cpp")
        # Sorted, so that prompts with a common prefix find it still cached in a slot.
        ordered = sorted(set(requests), key=lambda request: (request.prompt, request.index))
        threads = ThreadPoolExecutor(self._slots)
        try:
            calls = {
                threads.submit(self._complete, request, sampling): request for request in ordered
            }
            for call in as_completed(calls):
                tokens, stopped = call.result()
                text = self._chat.response(tokens)
                yield calls[call], Sample(tokens, text, "stop" if stopped else "length")
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def serve(self, jobs: JobQueue) -> None:
        """Give each job its tokens all at once, as llama.cpp streams only whole characters."""
        with ThreadPoolExecutor(self._slots) as threads:
            while taken := jobs.take(self._slots, wait=True):
                for job in taken:
                    threads.submit(self._run, job)

    def _run(self, job: Job) -> None:
        try:
            if not job.is_over:
                tokens, stopped = self._complete(job.request, job.sampling)
                for token in tokens:
                    job.append(token)
                job.finish(stopped=stopped)
        except Exception as error:
            job.fail(str(error))

    def _complete(self, request: Request, sampling: Sampling) -> tuple[tuple[int, ...], bool]:
        limit = min(sampling.max_tokens, self.context - len(request.prompt))
        if limit <= 0:
            return (), False
        body = {
            "prompt": request.prompt,
            "n_predict": limit,
            # Naming the samplers turns off the others, which by default narrow the distribution.
            "samplers": ["temperature", "top_p"] if sampling.temperature else ["top_k"],
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": 1,
            # Only 28 bits, since llama.cpp takes the seed 0xFFFFFFFF to mean a random one.
            "seed": int(digest(sampling.seed, request.prompt, request.index)[:7], 16),
            "return_tokens": True,
            "chat_parser": _PARSE_NOTHING,
            "response_fields": ["tokens", "stop_type"],
        }
        try:
            reply = self._client.post("/completion", json=body).raise_for_status().json()
        except httpx.HTTPError as error:
            raise _failure("gave no sample", self._log) from error
        tokens = tuple(reply["tokens"])
        for length, token in enumerate(tokens, 1):
            if token in self._chat.stop_tokens:
                return tokens[:length], True
        return tokens, reply["stop_type"] == "eos"


def _short_rope(gguf: Path, window: int) -> dict[str, str]:
    """The option that keeps LongRoPE's short frequencies, if `window` is within their range.

    llama.cpp would take the long ones as soon as all the slots together exceed that range.
    """
    # The key precedes the vocabulary, which takes the `gguf` package seconds to parse. It is
    # followed by its type, which is 4 for a 32-bit number, and by its value.
    with gguf.open("rb") as file:
        _, found, rest = file.read(2**20).partition(_LONGROPE_THRESHOLD.encode() + b"\4\0\0\0")
    if found and window <= int.from_bytes(rest[:4], "little"):
        return {"--override-kv": f"{_LONGROPE_THRESHOLD}=int:{2**31 - 1}"}
    return {}


@contextmanager
def _running(command: Sequence[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    # llama.cpp also reads its options from LLAMA_* variables, which would change the samples.
    environment = {name: v for name, v in os.environ.items() if not name.startswith("LLAMA_")}
    with (
        log.open("wb") as output,
        subprocess.Popen(
            ["/bin/sh", "-c", _UNTIL_STDIN_CLOSES, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)


def _is_ready(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False


def _failure(what: str, log: Path) -> NightschoolError:
    last = "\n".join(log.read_text(errors="replace").splitlines()[-8:])
    return NightschoolError(
        f"{PROGRAM} {what}. Upgrade llama.cpp, or lower runtime.batch_size if memory ran out. "
        f"Its log ends:\n{last}"
    )
