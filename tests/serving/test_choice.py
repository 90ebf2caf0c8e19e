"""Replies that the tiny model would never write: other scripts, tool calls and failures."""

import time

import openai
import pytest

from nightschool.config.general import PromptSettings
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.rollouts.tools.chat_template import with_toolbox
from nightschool.types.problem import Problem
from nightschool.types.sampling import Sample, Sampling


class Scripted:
    """Writes `script(prompt)`, slowly enough for a stream to be read between its tokens."""

    context = 4096

    def __init__(self, chat, script):
        self.chat, self.script = chat, script

    def generate(self, requests, sampling):
        for request in requests:
            whole = self.chat.completion(self.script(self.chat.tokenizer.decode(request.prompt)))
            tokens = whole[: sampling.max_tokens]
            finish = "stop" if tokens == whole else "length"
            yield request, Sample(tokens, self.chat.response(tokens), finish)

    def serve(self, jobs):
        while taken := jobs.take(1, wait=True):
            ((_, sample),) = self.generate([taken[0].request], taken[0].sampling)
            for token in sample.tokens:
                taken[0].append(token)
                time.sleep(0.003)
            taken[0].finish(stopped=sample.finish == "stop")


def pieces(server, **options):
    chunks = server.create("Say it.", stream=True, **options)
    return [piece for chunk in chunks if (piece := chunk.choices[0].delta.content)]


def test_a_stream_splits_no_character_and_shows_no_part_of_a_stop(start, chat):
    text = "é 日本語 🙂🙂 ENDLESS 👩‍🔬 END! more"
    server = start(Scripted(chat, lambda _: text), max_tokens=200)
    assert "".join(whole := pieces(server)) == text
    assert len(whole) > 1
    assert "".join(pieces(server, stop=["END!", "🙂x"])) == text.partition("END!")[0]


@pytest.mark.parametrize("max_tokens", [200, 40, 20])
def test_tools_run_on_the_server_as_in_evaluation(start, chat, tmp_path, sandbox, max_tokens):
    def script(prompt):
        if "1024" in prompt:
            return "So it is \\boxed{1024}, as I have shown."
        return "<python>print(2**10)</python>"

    tooled = with_toolbox(tmp_path, chat, PromptSettings(tools={"python": {}}))
    engine, episode = Scripted(chat, script), Episode(Problem("Say it.", ""))
    (evaluated,) = run_episodes(engine, TokenRenderer(tooled), [episode], Sampling(max_tokens, 0))
    assert ("<tool_result>1024" in evaluated.text) == (max_tokens > 20)

    server = start(engine, tooled, max_tokens=max_tokens)
    reply = server.create("Say it.")
    assert reply.choices[0].message.content == "".join(pieces(server)) == evaluated.text
    assert reply.choices[0].finish_reason == evaluated.finish
    assert reply.usage.completion_tokens == evaluated.length


def test_an_engine_that_dies_leaves_nobody_waiting_and_fails_the_health_check(start, chat, until):
    server = start(Scripted(chat, lambda prompt: str(1 / ("Say it." not in prompt))))
    with pytest.raises(openai.APIError, match="ZeroDivisionError"):
        pieces(server)
    with pytest.raises(openai.InternalServerError, match="has stopped"):
        server.create("1")
    until(lambda: server.http.get("/health").status_code == 503)
