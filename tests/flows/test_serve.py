"""`serve` on a store of releases, and as a command."""

import gc
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import httpx
import pytest
from openai import NotFoundError, OpenAI

from nightschool.core.workspace import Workspace
from nightschool.engines.torch.engine import TorchEngine
from nightschool.flows import serve
from nightschool.flows.ask import ask_question
from nightschool.release.registry.folder_store import FolderStore
from nightschool.release.registry.ledger import Entry, new_id
from nightschool.release.registry.registry import Registry

QUESTION = [{"role": "user", "content": "1 + 2 + 3"}]


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def uploaded(registry, folder, max_tokens):
    release, scores = new_id(), {"accuracy": 1, "bytes": 1, "ci95": None}
    about = dict.fromkeys(("created", "why", "content"), release) | {"gate": scores, "test": scores}
    about |= {"system": "", "stage": "sft", "settings": {"evaluate": {"max_tokens": max_tokens}}}
    registry.upload(release, {file.name: file for file in Path(folder).iterdir()}, about)
    return release


def promoted(registry, release):
    registry.promote(Entry(release, release, release, release), registry.ledger())
    return release


def engines():
    gc.collect()
    return sum(type(each) is TorchEngine for each in gc.get_objects())


def test_the_champion_changes_under_load_and_no_request_is_lost(
    tiny, tiny_teacher, tmp_path, empty, monkeypatch, capsys
):
    monkeypatch.setattr(serve, "POLL_SECONDS", 0.05)
    store = tmp_path / "store"
    registry, before = Registry(FolderStore(store)), engines()
    first = promoted(registry, uploaded(registry, tiny.location, max_tokens=5))
    answers, said, done = [], [], Event()

    def keep_asking(number):
        while not done.wait(0.1):
            options = (
                {"stream": True, "stream_options": {"include_usage": True}} if number % 2 else {}
            )
            reply = client.chat.completions.create(model="champion", messages=QUESTION, **options)
            last = list(reply)[-1] if options else reply
            answers.append((last.model, last.usage.completion_tokens))

    def has_said(words):
        said.append(capsys.readouterr().err)
        return words in "".join(said)

    def answers_again(release):
        answers_so_far = len(answers)
        empty.wait_until(lambda: release in dict(answers[answers_so_far:]))

    with (
        serve.serving(None, port=0, store=str(store), cwd=tmp_path) as url,
        OpenAI(base_url=url, api_key="none", max_retries=0) as client,
        ThreadPoolExecutor(8) as threads,
    ):
        clients = [threads.submit(keep_asking, number) for number in range(8)]
        try:
            answers_again(first)
            second = promoted(registry, uploaded(registry, tiny_teacher.location, max_tokens=7))
            answers_again(second)
            empty.wait_until(lambda: has_said(f"{first} has finished its requests"))
            assert engines() == before + 1
            with pytest.raises(NotFoundError, match="Ask for champion"):
                client.chat.completions.create(model=first, messages=QUESTION)

            damaged = uploaded(registry, tiny.location, max_tokens=9)
            (store / damaged / "config.json").write_text("{}")
            promoted(registry, damaged)
            empty.wait_until(lambda: has_said(f"still serving {second}, since {damaged} does not"))
            pointer = (store / "champion.json").read_bytes()
            (store / "champion.json").write_text("?")
            empty.wait_until(lambda: has_said("the store cannot be read"))
            answers_again(second)

            (store / "champion.json").write_bytes(pointer)
            registry.rollback(first)
            answers_again(first)
        finally:
            done.set()
        for each in clients:
            each.result()
    assert set(answers) == {(first, 5), (second, 7)}


def test_a_stage_answers_as_ask_does_after_its_files_are_written_over(new, tiny_teacher):
    workspace = Workspace(new.root)
    folder = shutil.copytree(tiny_teacher.location, workspace.model("sft"))
    asked = ask_question(workspace, "1 + 2 + 3").response
    with (
        serve.serving(workspace, port=0, cwd=new.root) as url,
        OpenAI(base_url=url, api_key="none") as client,
    ):
        weights = folder / "model.safetensors"
        with weights.open("r+b") as file:
            file.write(bytes(weights.stat().st_size))
        shutil.rmtree(folder)
        reply = client.chat.completions.create(model="sft", messages=QUESTION)
    assert (reply.model, reply.choices[0].message.content) == ("sft", asked)


@pytest.mark.slow
def test_the_command_prints_its_address_and_sigterm_finishes_what_is_running(new):
    new.environment["NIGHTSCHOOL_API_KEY"] = "sesame"
    with new.start("nightschool", "serve", "base", "--port", "0") as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert httpx.get(f"{url}/models").status_code == 401
            with OpenAI(base_url=url, api_key="sesame") as client:
                stream = client.chat.completions.create(
                    model="base",
                    messages=QUESTION,
                    stream=True,
                    n=128,
                    temperature=2,
                    max_tokens=300,
                )
                next(stream)
                process.send_signal(signal.SIGTERM)
                finished = [chunk for chunk in stream if chunk.choices[0].finish_reason]
            assert (len(finished), process.wait()) == (128, 0)
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", httpx.URL(url).port))
    assert not Workspace(new.root).samples.exists()


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH")
def test_a_gguf_file_is_served_through_llama_server(new, tiny_teacher):
    from ..engines.conftest import write_gguf

    workspace = Workspace(new.root)
    write_gguf(tiny_teacher, new.root / "models/teacher/model.gguf")
    asked = ask_question(workspace, "1 + 2 + 3", "models/teacher/model.gguf").response
    with (
        serve.serving(workspace, "models/teacher/model.gguf", port=0, cwd=new.root) as url,
        OpenAI(base_url=url, api_key="none") as client,
    ):
        chunks = client.chat.completions.create(model="", messages=QUESTION, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == asked
    assert "\\boxed" in asked
