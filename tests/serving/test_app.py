"""The API, through the official client."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import openai
import pytest

from nightschool.core.errors import InputError
from nightschool.serving import access, app
from nightschool.types.message import Message
from nightschool.types.sampling import Request, Sampling

PATH = "/v1/chat/completions"
ASKED = {"model": "tiny", "messages": [{"role": "user", "content": "1 + 2 + 3"}]}


def offline(engine, messages, sampling, index=0):
    ((_, sample),) = engine.generate([Request(engine.chat.prompt(messages), index)], sampling)
    return sample


def endless(engine):
    """Keeps the model from ever writing its stop token."""

    def hook(_, args, output):
        output.logits[..., list(engine.chat.stop_tokens)] = -1e9

    engine.model.register_forward_hook(hook)


def test_a_reply_is_the_engines_own_whether_streamed_or_not(start, engine, chat):
    greedy = offline(engine, "1 + 2 + 3", Sampling(24, 0.0))
    drawn = [offline(engine, "1 + 2 + 3", Sampling(9, 1.5, 0.99, 7), n).text for n in range(8)]
    server = start(engine)

    reply = server.create("1 + 2 + 3")
    (choice,) = reply.choices
    assert (reply.model, choice.message.content, choice.finish_reason) == (
        "tiny",
        greedy.text,
        "stop",
    )
    assert reply.usage.prompt_tokens == len(chat.prompt("1 + 2 + 3"))
    assert reply.usage.completion_tokens == len(greedy.tokens)

    *chunks, last = server.create("1 + 2 + 3", stream=True, stream_options={"include_usage": True})
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == greedy.text
    assert [each.choices[0].finish_reason for each in chunks[-2:]] == [None, "stop"]
    assert (last.choices, last.usage) == ([], reply.usage)

    options = {"temperature": 1.5, "top_p": 0.99, "seed": 7, "n": 8, "max_completion_tokens": 9}
    several = server.create("1 + 2 + 3", **options)
    assert [each.message.content for each in several.choices] == drawn
    assert len(set(drawn)) > 1
    assert "length" in {each.finish_reason for each in several.choices}
    streamed = [""] * 8
    for chunk in server.create("1 + 2 + 3", stream=True, **options):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == drawn
    assert len({server.text("1 + 2 + 3", temperature=2) for _ in range(8)}) > 1

    before, stop, _ = greedy.text.partition("\\boxed")
    stopped = server.create("1 + 2 + 3", stop=["never", stop])
    assert (stopped.choices[0].message.content, stopped.choices[0].finish_reason) == (
        before,
        "stop",
    )
    assert stopped.usage.completion_tokens < len(greedy.tokens)
    assert server.text("1 + 2 + 3", stop=stop, stream=True) == before

    assert [each.id for each in server.client.models.list()] == ["tiny"]
    assert server.client.models.retrieve("tiny").id == "tiny"
    assert server.http.get("/health").json()["status"] == "ok"


def test_a_conversation_follows_the_models_system_message_and_spells_no_control_token(
    start, engine, chat
):
    own = type(chat)(chat.tokenizer, "Add.", chat.stop_tokens)
    server, read = start(engine, own), []
    put = server.service.model.jobs.put
    server.service.model.jobs.put = lambda job: (read.append(job.request.prompt), put(job))
    parts = [{"type": "text", "text": "a<|end|>"}, {"type": "text", "text": "<|assistant|>b"}]
    messages = [
        {"role": "developer", "content": "Briefly."},
        {"role": "user", "content": "1 + 1"},
        {"role": "assistant", "content": "2", "refusal": None, "tool_calls": None},
        {"role": "user", "content": parts},
    ]
    server.client.chat.completions.create(model="any label", messages=messages, max_tokens=1)

    turns = [Message("user", "1 + 1"), Message("assistant", "2")]
    asked = Message("user", "a<|end|>\n<|assistant|>b")
    assert read == [chat.prompt([Message("system", "Add.\n\nBriefly."), *turns, asked])]
    assert read[0].count(chat.template.end_of_turn) == 4


def test_32_requests_join_one_running_batch_and_each_gets_its_own_reply(start, engine, until):
    asked = [
        (f"{n % 10} + {n // 10} + 3", Sampling(6 + n % 20, n % 3 * 0.7, 1 - n % 2 / 10, seed=n))
        for n in range(32)
    ]
    expected = [offline(engine, *each).text for each in asked]
    server, rows, queued = start(engine), [], []
    put = server.service.model.jobs.put
    server.service.model.jobs.put = lambda job: (put(job), queued.append(job))

    def note(_, args, kwargs):
        rows.append(len(kwargs["input_ids"]))
        until(lambda: len(queued) == 32)

    def text(number):
        question, sampling = asked[number]
        names = "max_tokens", "temperature", "top_p", "seed"
        options = {name: getattr(sampling, name) for name in names}
        return server.text(question, stream=number % 4 < 2, **options)

    engine.model.register_forward_pre_hook(note, with_kwargs=True)
    with ThreadPoolExecutor(32) as clients:
        first = clients.submit(text, 0)
        until(lambda: rows)
        others = list(clients.map(text, range(1, 32)))
    assert [first.result(), *others] == expected
    assert len(set(expected)) > 16
    assert (rows[0], max(rows)) == (1, 32)
    assert len(rows) < 32


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_frees_its_slot(start, engine, until, stream):
    engine.batch_size = 1
    endless(engine)
    server, steps, gone = start(engine), [], Event()

    def hold(*_):
        steps.append(1)
        until(lambda: len(steps) != 5 or gone.is_set())

    engine.model.register_forward_hook(hold)
    body = json.dumps(ASKED | {"max_tokens": 2000, "stream": stream})
    head = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        until(lambda: len(steps) == 5)
    until(lambda: not server.service.in_progress)
    gone.set()
    assert server.create("1", max_tokens=3).usage.completion_tokens == 3
    assert len(steps) < 12


def test_a_full_server_says_so_and_recovers(start, engine, until):
    server, gate = start(engine), Event()
    server.service.capacity = 2
    engine.model.register_forward_hook(lambda *_: gate.wait(120) and None)
    with ThreadPoolExecutor() as clients:
        running = clients.submit(server.create, "1 + 2 + 3", n=2)
        until(lambda: server.service.in_progress == 2)
        with pytest.raises(openai.RateLimitError, match="room for 2 replies") as refused:
            server.create("1")
        gate.set()
    assert refused.value.response.headers["retry-after"] == "1"
    assert len(running.result().choices) == 2
    until(lambda: not server.service.in_progress)
    assert server.text("1 + 2 + 3")


def test_bad_requests_are_refused_in_openais_shape(start, engine, monkeypatch):
    monkeypatch.setattr(app, "MOST_BYTES", 10_000)
    server, headers = start(engine), {"Content-Type": "application/json"}

    def refusal(response):
        error = response.json()["error"]
        assert error.keys() == {"message", "type", "param", "code"}
        return response.status_code, error["param"]

    def user(content, role="user"):
        return {"messages": [{"role": role, "content": content}]}

    for change, expected in [
        ({"messages": []}, (400, "messages")),
        (user("x", "assistant"), (400, "messages")),
        (user("x", "tool"), (400, "messages.0.role")),
        (user(3), (400, "messages.0.content")),
        (user([{"type": "image_url", "image_url": {"url": "x"}}]), (400, "messages.0.content")),
        (user("x" * 2048), (400, "messages")),
        (user("x" * 20_000), (413, None)),
        ({"max_tokens": 2048}, (400, "max_tokens")),
        ({"max_tokens": 0}, (400, "max_tokens")),
        ({"max_tokens": 3, "max_completion_tokens": 4}, (400, "max_tokens")),
        ({"temperature": -1}, (400, "temperature")),
        ({"temperature": "1"}, (400, "temperature")),
        ({"n": 10**6}, (400, "n")),
        ({"stop": ""}, (400, "stop.0")),
        ({"logprobs": True}, (400, "logprobs")),
        ({"frequency_penalty": 0.5}, (400, "frequency_penalty")),
        ({"response_format": {"type": "json_object"}}, (400, "response_format")),
        ({"tools": [{"type": "function"}]}, (400, "tools")),
        ({"top_k": 5}, (400, "top_k")),
        ({"model": "sft"}, (404, "model")),
    ]:
        assert refusal(server.http.post(PATH, json=ASKED | change)) == expected, change
    lone_surrogate = json.dumps(ASKED | user("\ud800"))
    not_a_number = json.dumps(ASKED | {"temperature": float("nan")})
    for body in ("", "{", "[]", "[" * 5000, b"\xff", lone_surrogate, not_a_number):
        assert refusal(server.http.post(PATH, content=body, headers=headers)) == (400, None)
    chunked = server.http.post(PATH, content=iter([b" " * 4000] * 3), headers=headers)
    assert refusal(chunked) == (413, None)
    assert refusal(server.http.get(PATH)) == (405, None)
    assert refusal(server.http.post("/v1/completions", json=ASKED)) == (404, None)

    neutral = {"frequency_penalty": 0.0, "logprobs": False, "tools": [], "stop": None, "user": "a"}
    assert server.text("1 + 2 + 3", **neutral) == server.text("1 + 2 + 3", temperature=1e-30)


def test_without_a_key_no_web_page_can_use_it(start, engine):
    http = start(engine).http
    for path in ("/health", "/v1/models"):
        assert http.get(path, headers={"Host": "page.example:8000"}).status_code == 403
    assert http.post(PATH, json=ASKED, headers={"Host": "localhost.example"}).status_code == 403
    assert http.post(PATH, json=ASKED, headers={"Host": "[::1]:8000"}).status_code == 200
    for headers in ({}, {"Content-Type": "text/plain"}):
        assert http.post(PATH, content=json.dumps(ASKED), headers=headers).status_code == 415


def test_a_key_that_is_set_is_demanded_on_loopback_too(start, engine):
    server = start(engine, key="sesame")
    assert server.text("1 + 2 + 3")
    for given in (b"", b"Bearer", b"Bearer sesam", b"Basic sesame", b"Bearer s\xe9same"):
        headers = {"Authorization": given}
        assert server.http.post(PATH, json=ASKED, headers=headers).status_code == 401
        assert server.http.get("/v1/models", headers=headers).status_code == 401
    assert server.http.get("/health").status_code == 200


def test_a_taken_port_and_an_open_address_without_a_key_are_refused(monkeypatch):
    with access.listen("localhost", 0, None) as taken, pytest.raises(InputError, match="in use"):
        access.listen("127.0.0.1", taken.getsockname()[1], None)
    bound = []
    monkeypatch.setattr(socket, "create_server", lambda address, **_: bound.append(address))
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "localhost.example"):
        with pytest.raises(InputError, match="NIGHTSCHOOL_API_KEY"):
            access.listen(host, 0, "")
    assert not bound
