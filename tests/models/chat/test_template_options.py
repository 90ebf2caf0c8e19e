import shutil
from importlib.metadata import distribution
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.settings import parse_settings
from nightschool.core.errors import InputError
from nightschool.core.workspace import Workspace
from nightschool.examples.tiny_model import TEMPLATE, byte_tokenizer
from nightschool.flows.checks.templates import chat_formats
from nightschool.models.chat.template_options import names_read, with_options
from nightschool.models.checkpoint import folder_checkpoint
from nightschool.models.io import load_model, save_model, stored_dtype
from nightschool.rollouts.policy import open_policy
from nightschool.rollouts.tools.chat_template import load_chat

PUBLISHED = Path(distribution("trl").locate_file("trl/chat_templates"))
ASKED = [{"role": "user", "content": "Why?"}]


def rendered(tokenizer, **options):
    return tokenizer.apply_chat_template(
        ASKED, tokenize=False, add_generation_prompt=True, **options
    )


@pytest.fixture
def moody(tiny, tmp_path):
    """A model whose template starts each prompt with the option `mood`."""
    folder = shutil.copytree(tiny.location, tmp_path / "moody")
    (folder / "chat_template.jinja").write_text("{{ mood | default('calm') }}" + TEMPLATE)
    return folder_checkpoint(Workspace(tmp_path), folder)


@pytest.mark.parametrize(
    ("template", "options"),
    [
        ((PUBLISHED / "qwen3.jinja").read_text(), {"enable_thinking": False}),
        ((PUBLISHED / "gptoss.jinja").read_text(), {"reasoning_effort": "low"}),
        ("\n  {% if n %}{{ n + 1 }}{{ text }}{% endif %}", {"n": 1.5, "text": '"é" %}\\\n{{'}),
        ("  {% macro show() %}{{ n }}{% endmacro %}{{ show() }}", {"n": 3}),
    ],
    ids=["qwen3", "gpt-oss", "escapes", "macro"],
)
def test_a_template_with_options_renders_as_if_they_were_passed(template, options):
    tokenizer, earlier = byte_tokenizer(), dict.fromkeys(options, "earlier")
    edited = with_options(with_options(template, earlier), options)
    assert edited == with_options(template, options)
    passed = rendered(tokenizer, chat_template=template, **options)
    assert rendered(tokenizer, chat_template=edited) == passed
    assert rendered(tokenizer, chat_template=template) != passed


def test_text_comments_and_attributes_are_not_variables():
    assert names_read("a {# b #}{{ c.d }}{{ 'e' }}") == {"c"}


def test_a_saved_model_is_served_the_prompt_that_it_was_trained_on(moody, tmp_path):
    chat = load_chat(tmp_path, moody, PromptSettings(system="", template_options={"mood": "glad"}))
    save_model(load_model(moody), chat, tmp_path / "saved", stored_dtype(moody))
    served = rendered(AutoTokenizer.from_pretrained(tmp_path / "saved"))
    assert served.startswith("glad")
    assert served == chat.tokenizer.decode(chat.prompt("Why?"))


def test_the_tokenizer_cache_tells_options_apart(moody, tmp_path):
    for mood in ("glad", None, "grim", "glad"):
        prompt = PromptSettings(template_options={"mood": mood} if mood else {})
        with open_policy(Workspace(tmp_path), moody, prompt, RuntimeSettings()) as policy:
            chat = policy.renderer.chat
            assert chat.tokenizer.decode(chat.prompt("Why?")).startswith(mood or "calm")


def test_an_option_that_the_base_model_never_reads_is_refused(moody, tmp_path):
    values = {"model": {"name": "./moody"}, "prompt": {"template_options": {"mode": "glad"}}}
    with pytest.raises(InputError, match="never reads mode"):
        chat_formats(Workspace(tmp_path), parse_settings(values, ""))


@pytest.mark.parametrize("options", [{"messages": 1}, {"a b": 1}, {"a": [1]}, {"a": "false"}])
def test_an_option_that_cannot_mean_what_it_says_is_refused(options):
    with pytest.raises(InputError, match=r"prompt\.template_options"):
        parse_settings({"prompt": {"template_options": options}}, "")
