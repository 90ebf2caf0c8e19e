import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace
from itertools import islice

import pytest

from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.console import tally
from nightschool.core.versions import PARTS, Part
from nightschool.core.workspace import Workspace
from nightschool.engines.cache import CachedEngine
from nightschool.engines.openai.engine import EndpointEngine
from nightschool.engines.torch.engine import TorchEngine
from nightschool.examples.sums import digit_sum
from nightschool.models.io import load_model
from nightschool.rollouts.episodes import graded
from nightschool.rollouts.policy import open_policy
from nightschool.types.sampling import ChatRequest, Request, Sample, Sampling

SAMPLING = Sampling(24, 1.0)


@pytest.fixture
def draw(tmp_path, tiny, chat):
    """Sample through a new engine. Gives the samples, and how many of them are new."""

    def draw(count, sampling=SAMPLING, model="a", stop_after=None):
        engine = CachedEngine(tmp_path, model, lambda: TorchEngine(load_model(tiny), chat, 4))
        requests = [Request(chat.prompt("1 + 2 + 3"), index) for index in range(count)]
        before = tally["generated"]
        samples = dict(islice(engine.generate(requests, sampling), stop_after))
        return samples, tally["generated"] - before

    return draw


def test_raising_the_count_draws_only_the_new_samples(draw):
    four, _ = draw(4)
    eight, drawn = draw(8)
    assert drawn == 4
    assert four.items() < eight.items()


def test_the_model_is_not_loaded_when_every_sample_is_known(draw, tmp_path):
    samples, _ = draw(4)
    engine = CachedEngine(tmp_path, "a", lambda: pytest.fail("the model was loaded"))
    assert dict(engine.generate(list(samples), SAMPLING)) == samples


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"temperature": 0.5}, {"top_p": 0.9}, {"max_tokens": 5}]
)
def test_other_settings_are_other_samples(draw, change):
    draw(2)
    assert draw(2, replace(SAMPLING, **change))[1] == 2


def test_other_weights_are_other_samples(draw):
    draw(2)
    assert draw(2, model="b")[1] == 2


def test_the_seed_does_not_matter_to_a_greedy_sample(draw):
    draw(1, Sampling(24, 0.0, seed=1))
    assert draw(1, Sampling(24, 0.0, seed=2))[1] == 0


def test_an_interrupted_run_keeps_what_it_finished(draw):
    draw(8, stop_after=3)
    assert draw(8)[1] == 5


def test_a_damaged_entry_is_drawn_again(draw, tmp_path):
    samples, _ = draw(4)
    with closing(sqlite3.connect(next(tmp_path.glob("*.sqlite")))) as database, database:
        database.execute("UPDATE samples SET entry = x'789c00' WHERE rowid = 1")
    assert draw(4) == (samples, 1)
    assert draw(4) == (samples, 0)


def test_a_damaged_file_starts_again(draw, tmp_path):
    samples, _ = draw(4)
    next(tmp_path.glob("*.sqlite")).write_bytes(b"not a database" * 500)
    assert draw(4) == (samples, 4)
    assert draw(4) == (samples, 0)


DOOMED_RUN = """
import sys
from pathlib import Path
from nightschool.config.endpoint import EndpointSettings, ServedModel
from nightschool.core.versions import PARTS, Part
from nightschool.types.sampling import Sample
from nightschool.engines.cache import CachedEngine
from nightschool.engines.openai.engine import EndpointEngine
from nightschool.types.sampling import ChatRequest, Sampling

engine = EndpointEngine(ServedModel(model="m"), EndpointSettings(url=sys.argv[2], concurrency=1))
requests = [ChatRequest((("user", "q"),), index) for index in range(8)]
list(CachedEngine(Path(sys.argv[1]), "m", lambda: engine).generate(requests, Sampling(24, 1.0)))
"""


def test_a_run_that_is_killed_keeps_what_it_finished(server, tmp_path):
    at_the_sixth = threading.Event()

    def script(exchange):
        if exchange.number != 5:
            return exchange.complete()
        at_the_sixth.set()
        return exchange.hang()

    server.script = script
    with subprocess.Popen([sys.executable, "-c", DOOMED_RUN, tmp_path, server.url]) as run:
        at_the_sixth.wait(120)
        run.kill()
    assert (run.returncode, len(server.exchanges)) == (-signal.SIGKILL, 6)

    engine = EndpointEngine(ServedModel(model="m"), EndpointSettings(url=server.url))
    requests = [ChatRequest((("user", "q"),), index) for index in range(8)]
    samples = dict(CachedEngine(tmp_path, "m", lambda: engine).generate(requests, SAMPLING))
    assert len(server.exchanges) == 6 + 3
    assert samples == dict(engine.generate(requests, SAMPLING))


@pytest.fixture
def ask(tmp_path, tiny, tiny_teacher, graders):
    """Ask a stage's model, where sft and rl are the same. Gives answers, and how many are new."""
    workspace = Workspace(tmp_path)
    for stage, model in {"sft": tiny_teacher, "rl": tiny_teacher, "merge": tiny}.items():
        shutil.copytree(model.location, workspace.model(stage))

    def ask(stage, problem, **grading):
        runtime, before = RuntimeSettings(engine="torch"), tally["generated"]
        with open_policy(workspace, stage, PromptSettings(system=""), runtime) as policy:
            groups = policy.sample([problem], Decoding(max_tokens=24), 0, samples=4)
        (answers,) = graded(groups, graders, **grading)
        return answers, tally["generated"] - before

    return ask


def test_the_same_weights_under_two_stage_names_are_sampled_once(ask):
    problem = digit_sum(1, 2, 3)
    answers, drawn = ask("sft", problem, lenient=True)
    assert drawn == 4
    assert ask("rl", problem, lenient=True) == (answers, 0)
    assert ask("merge", problem, lenient=True)[1] == 4


def test_changing_the_grader_draws_nothing(ask):
    problem = replace(digit_sum(1, 2, 3), answer="6.0")
    by_value, _ = ask("sft", problem, lenient=True)
    by_text, drawn = ask("sft", replace(problem, grader="exact"), lenient=False)
    assert drawn == 0
    assert any(each.verdict.correct for each in by_value)
    assert not any(each.verdict.correct for each in by_text)


def test_a_known_sample_is_decoded_afresh(draw, tmp_path):
    samples, _ = draw(1)
    engine = CachedEngine(tmp_path, "a", lambda: pytest.fail("the model was loaded"), repr)
    ((_, sample),) = engine.generate(list(samples), SAMPLING)
    assert sample.text == repr(sample.tokens)


def test_only_samples_of_the_present_sampler_version_are_reused(tmp_path, monkeypatch):
    class Echo:
        def generate(self, requests, sampling):
            drawn.extend(requests)
            return ((request, Sample((1,), "a", "stop")) for request in requests)

    def draw():
        list(CachedEngine(tmp_path, "m", Echo).generate([Request((0,))], SAMPLING))
        return len(drawn)

    drawn = []
    assert draw() == 1
    monkeypatch.setitem(PARTS, "endpoint sampler", Part(changes=("Another sampler.",)))
    assert draw() == 1
    monkeypatch.setitem(PARTS, "local sampler", Part(changes=("This sampler.",)))
    assert (draw(), draw()) == (2, 2)
