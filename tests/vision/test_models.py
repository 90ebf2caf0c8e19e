"""A vision-language model here, against the same in plain transformers."""

import base64
import random

import pytest
import torch
from transformers import AutoModelForImageTextToText

from nightschool.config.endpoint import ServedModel
from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.sampling import Decoding
from nightschool.core.console import tally
from nightschool.core.errors import InputError
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import named_checkpoint
from nightschool.models.io import load_model, save_model
from nightschool.models.vision.tokens import FIRST_ID
from nightschool.rollouts.policy import open_policy
from nightschool.types.message import Message

from .tiny import plain_answers, plain_inputs

NO_SYSTEM, CPU = PromptSettings(system=""), RuntimeSettings(device="cpu", engine="torch")
GREEDY = Decoding(max_tokens=12, temperature=0.0)


def sampled(here, model, pictured, decoding=GREEDY, runtime=CPU, samples=1):
    with open_policy(here, model, NO_SYSTEM, runtime) as policy:
        groups = policy.sample(pictured, decoding, 0, samples=samples)
    return [each.tokens for group in groups for each in group]


def test_a_prompt_that_is_read_in_chunks_gives_the_same(here, vlm, pictured, monkeypatch):
    for module in ("hf_generate", "continuous_batching"):
        monkeypatch.setattr(f"nightschool.engines.torch.{module}.prefill_width", lambda *_: 5)
    plain = plain_answers(vlm.location, [p.messages for p in pictured], here.images, 12)
    assert sampled(here, vlm, pictured) == plain


@pytest.mark.parametrize("image_size", [None, 32, 96])
def test_images_of_any_shape_get_the_processors_tokens(here, vlm, picture, tmp_path, image_size):
    sized, rng = vlm.with_image_size(image_size), random.Random(0)
    chat = ChatFormat.load(sized, "")
    saved = save_model(load_model(sized), chat, tmp_path / "saved", torch.float32)
    for size in [(1, 1), (32, 32), *((rng.randint(9, 500), rng.randint(9, 500)) for _ in range(8))]:
        messages = [Message("user", "?", images=(picture(0, size),))]
        prompt, placeholder = chat.prompt(messages), chat.images.family.placeholder
        theirs = plain_inputs(saved.location, messages, here.images)["input_ids"][0].tolist()
        assert [placeholder if token >= FIRST_ID else token for token in prompt] == theirs
        collapsed, names = chat.images.with_placeholders(prompt)
        assert sum(chat.images.spans(collapsed, names), ()) == prompt


def test_text_that_spells_an_images_token_stays_text(vlm, picture):
    chat, images = ChatFormat.load(vlm, ""), (picture(0),)
    plain, spelt = (
        chat.prompt([Message("user", text, images=images)])
        for text in ("?", "<image><|image_pad|>")
    )
    assert [each for each in spelt if each >= FIRST_ID] == [t for t in plain if t >= FIRST_ID]
    assert chat.images.family.placeholder not in spelt


def test_the_tower_reads_each_image_once(here, vlm, pictured, tmp_path):
    before, hot = tally["images read"], Decoding(max_tokens=4, temperature=1.0)
    sampled(here, vlm, pictured, hot, samples=8)
    model, chat = load_model(vlm), ChatFormat.load(vlm, "")
    model.model.norm.weight.data *= 2
    save_model(model, chat, tmp_path / "trained", torch.float32)
    answers = sampled(here, "trained", pictured)
    assert tally["images read"] - before == 4

    kept = next(here.images.features.glob(f"*/{pictured[0].images[0]}"))
    for file in here.images.features.glob(f"*/{kept.name}"):
        file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    assert (
        sampled(here, "trained", pictured, Decoding(max_tokens=13, temperature=0.0))[0][:12]
        == (answers[0])
    )
    assert tally["images read"] - before == 5


def test_saving_keeps_every_weight_in_its_place(vlm, tmp_path):
    save_model(load_model(vlm), ChatFormat.load(vlm, ""), tmp_path / "saved", torch.float32)
    load = AutoModelForImageTextToText.from_pretrained
    before, after = (load(each).state_dict() for each in (vlm.location, tmp_path / "saved"))
    assert before.keys() == after.keys()
    assert all(before[name].equal(after[name]) for name in before)


def test_a_text_model_refuses_an_image(here, tiny, pictured):
    with pytest.raises(InputError, match="reads only text"):
        sampled(here, tiny, pictured)


def test_an_endpoint_is_sent_each_image_in_its_place(here, pictured, server):
    server.script = lambda exchange: exchange.complete("Yes.")
    runtime = RuntimeSettings.model_validate({"endpoint": {"url": server.url}})
    for _ in range(2):
        sampled(here, ServedModel(model="seer"), pictured[:3], runtime=runtime)
    assert len(server.exchanges) == 3
    parts = max((each.question for each in server.exchanges), key=len)
    assert [part.get("text") for part in parts] == ["Is ", None, " like ", None, ", or not?"]
    header, _, content = parts[3]["image_url"]["url"].partition(",")
    assert header == "data:image/png;base64"
    assert base64.b64decode(content) == here.images.path(pictured[2].images[1]).read_bytes()


@pytest.mark.acceptance
def test_greedy_answers_of_smolvlm_equal_generate(here, pictured):
    model = named_checkpoint(here, "HuggingFaceTB/SmolVLM-256M-Instruct").with_image_size(256)
    options = ChatFormat.load(model, "").images.family.processor_options()
    conversations = [each.messages for each in pictured]
    plain = plain_answers(model.location, conversations, here.images, 12, **options)
    assert sampled(here, model, pictured) == plain
