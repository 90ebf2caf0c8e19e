import time
from contextlib import ExitStack
from dataclasses import dataclass

import httpx
import pytest
from openai import OpenAI

from nightschool.engines.torch.engine import TorchEngine
from nightschool.models.io import load_model
from nightschool.serving.access import listen
from nightschool.serving.app import build_app, serving_http
from nightschool.serving.model import running
from nightschool.serving.service import Service


@dataclass
class Server:
    service: Service
    url: str
    client: OpenAI
    http: httpx.Client

    def create(self, question, **options):
        messages = [{"role": "user", "content": question}]
        return self.client.chat.completions.create(model="tiny", messages=messages, **options)

    def text(self, question, **options):
        if not options.get("stream"):
            return self.create(question, **options).choices[0].message.content
        return "".join(c.choices[0].delta.content or "" for c in self.create(question, **options))


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def until():
    def until(condition):
        """The limit only keeps a broken test from hanging."""
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    return until


@pytest.fixture
def engine(tiny, chat):
    return TorchEngine(load_model(tiny), chat, batch_size=32)


@pytest.fixture
def start(chat):
    """Starts a server on loopback, for any engine."""
    with ExitStack() as stack:

        def start(engine, chat=chat, key=None, max_tokens=24):
            model = stack.enter_context(running("tiny", engine, chat, max_tokens))
            service = Service("tiny", model, batch_size=32)
            listener = stack.enter_context(listen("127.0.0.1", 0, key))
            stack.enter_context(serving_http(build_app(service, key, "sft".__eq__), listener))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            # Without TLS, the clients need not spend time on loading certificates.
            http = stack.enter_context(httpx.Client(base_url=url, timeout=120, verify=False))
            client = OpenAI(base_url=f"{url}/v1", api_key=key or "none", max_retries=0)
            return Server(service, url, stack.enter_context(client), http)

        yield start
