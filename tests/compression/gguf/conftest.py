import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest
import torch

from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.gguf.support import check_exportable
from nightschool.engines.torch.engine import TorchEngine
from nightschool.models.chat_template import ChatFormat
from nightschool.models.io import load_model
from nightschool.types.sampling import Request, Sampling


@pytest.fixture(scope="session")
def llama_cpp():
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on PATH; .ci/llama-server fetches it")


@pytest.fixture
def served(llama_cpp):
    """A function that posts to `llama-server`, started on a file as its user would start it."""

    @contextmanager
    def served(gguf):
        with TemporaryDirectory() as folder:
            socket = str(Path(folder, "llama.sock"))
            options = f"--offline --ctx-size 512 --parallel 1 --threads {torch.get_num_threads()}"
            command = ["llama-server", "--model", gguf, "--host", socket, *options.split()]
            transport = httpx.HTTPTransport(uds=socket)
            with (
                subprocess.Popen(command) as process,
                httpx.Client(transport=transport, base_url="http://localhost", timeout=600) as http,
            ):
                try:
                    while not is_ready(http):
                        assert process.poll() is None, "llama-server did not start"
                        time.sleep(0.05)
                    yield lambda path, **body: http.post(path, json=body).raise_for_status().json()
                finally:
                    process.kill()

    return served


def is_ready(http):
    with suppress(httpx.TransportError):
        return http.get("/health").is_success
    return False


@pytest.fixture
def agreement(served, tmp_path):
    """On how many questions an F16 file has the source's prompt tokens and its greedy tokens.

    llama.cpp starts from the messages, so its template and its tokenizer are the file's.
    """

    def agreement(checkpoint, system, questions, max_tokens):
        check_exportable(checkpoint)
        model, chat = load_model(checkpoint), ChatFormat.load(checkpoint, system)
        write_gguf(model, chat, "F16", tmp_path / "F16.gguf")
        requests = [Request(chat.prompt(question)) for question in questions]
        ours = dict(TorchEngine(model, chat, 64).generate(requests, Sampling(max_tokens, 0.0)))
        prompts = answers = 0
        with served(tmp_path / "F16.gguf") as post:
            for question, request in zip(questions, requests, strict=True):
                turns = {"system": system, "user": question}
                messages = [{"role": role, "content": text} for role, text in turns.items()]
                text = post("/apply-template", messages=messages)["prompt"]
                prompt = post("/tokenize", content=text, add_special=True)["tokens"]
                greedy = {"temperature": 0, "n_predict": max_tokens, "return_tokens": True}
                answer = post("/completion", prompt=text, **greedy)["tokens"]
                prompts += tuple(prompt) == request.prompt
                answers += tuple(answer) == ours[request].tokens
        print(f"Of {len(questions)}, {prompts} prompts and {answers} answers are the same.")
        return prompts, answers

    return agreement
