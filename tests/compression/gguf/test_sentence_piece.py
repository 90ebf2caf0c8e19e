import ast
import json
import logging
import re

import pytest
from gguf import GGUFReader, TokenType
from transformers import LlamaTokenizer

from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.gguf.modelfile import modelfile
from nightschool.compression.gguf.sentence_piece import (
    BYTES,
    Spacing,
    merges_by_score,
    prepend_scheme,
    scores,
    spacing,
)
from nightschool.compression.gguf.support import check_exportable, check_spacing
from nightschool.compression.gguf.tokenizer import unpack_tokenizer
from nightschool.core.errors import InputError
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.types.message import Message, as_turns

AWKWARD = "It's  12345 apples,\n\n\n  I'LL pay    $1,000.50!\r\n\tnaïve 你好 🙂  7  8 \\boxed{42}"
SPACINGS = {
    "Gemma 3": Spacing(prefix=False, strips=False, opening=""),
    "Phi-3": Spacing(prefix=True, strips=True, opening=""),
    "Mistral": Spacing(prefix=False, strips=False, opening=""),
    "TinyLlama": Spacing(prefix=False, strips=False, opening=" "),
    "Zephyr": Spacing(prefix=True, strips=False, opening=""),
}
each_family = pytest.mark.parametrize("family", SPACINGS)


@pytest.fixture
def exported(random_model, tmp_path):
    def exported(chat):
        model = random_model("llama", {}, vocab_size=len(chat.tokenizer) + 3, num_hidden_layers=1)
        write_gguf(model, chat, "F16", tmp_path / "m.gguf")
        return tmp_path / "m.gguf"

    return exported


def test_scores_follow_the_first_merge_of_each_token_and_give_the_merges_back():
    tokens = ["a", "b", "c", "abc", "ab", "bc"]
    merges = [("b", "c"), ("a", "b"), ("a", "bc"), ("ab", "c")]
    assert scores(tokens, merges) == [-3, -3, -3, -2, -1, 0]
    assert merges_by_score(dict(zip(tokens, scores(tokens, merges), strict=True))) == merges


@each_family
def test_llama_server_gives_prompts_the_same_tokens(family, sentence_piece, exported, same_prompts):
    chat = sentence_piece(family)
    conversations = [[AWKWARD], ["apples", "a pear", "what the model says  "], ["  the user\n"]]
    same_prompts(exported(chat), chat, conversations)


@each_family
def test_the_tokenizer_comes_back_from_a_lone_file(family, sentence_piece, exported, tmp_path):
    chat = sentence_piece(family)
    assert spacing(chat) == SPACINGS[family]
    unpack_tokenizer(exported(chat), tmp_path)
    read = ChatFormat.load(Checkpoint(str(tmp_path), None, ""), chat.system)
    conversation = [*as_turns([("apples", "a pear")]), Message("user", AWKWARD)]
    assert read.prompt(conversation) == chat.prompt(conversation)
    assert read.stop_tokens == chat.stop_tokens
    assert read.completion(AWKWARD) == chat.completion(AWKWARD)
    assert read.response(chat.completion(AWKWARD)) == chat.response(chat.completion(AWKWARD))


@pytest.mark.parametrize("family", ["Phi-3", "TinyLlama", "Gemma 3"])
def test_llama_server_gives_the_modelfile_s_prompt_the_same_tokens(
    family, sentence_piece, exported, served
):
    chat = sentence_piece(family)
    literals = map(ast.literal_eval, re.findall(r'{{ ("[^"]*") }}', modelfile(chat)))
    before_system, after_system, opening, after_question, after_reply = literals
    assert before_system + chat.system + after_system == opening
    text = f"{opening}apples{after_question}a pear{after_reply}the user{after_question}"
    with served(exported(chat)) as post:
        tokens = post("/tokenize", content=text, add_special=True)["tokens"]
    conversation = [*as_turns([("apples", "a pear")]), Message("user", "the user")]
    assert tuple(tokens) == chat.prompt(conversation)


def test_gemma_s_runs_of_spaces_are_plain_tokens(sentence_piece, exported):
    fields = GGUFReader(exported(sentence_piece("Gemma 3"))).fields
    tokens, kinds = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type"))
    listed = [TokenType(kinds[tokens.index(t)]).name for t in ("▁▁", "\n\n", "<0x41>", "<bos>")]
    assert listed == ["NORMAL", "USER_DEFINED", "BYTE", "CONTROL"]


def test_a_tokenizer_is_known_only_with_every_byte_and_no_other_step(sentence_piece):
    described = json.loads(sentence_piece("TinyLlama").tokenizer.backend_tokenizer.to_str())
    assert prepend_scheme(described) == "first"
    assert prepend_scheme(described | {"normalizer": {"type": "NFKC"}}) is None
    splitting = described["pre_tokenizer"] | {"split": True}
    assert prepend_scheme(described | {"pre_tokenizer": splitting}) is None
    del described["model"]["vocab"]["<0xF0>"]
    assert prepend_scheme(described) is None


def test_spaces_that_llama_cpp_cannot_place_are_refused(sentence_piece, exported, tmp_path):
    tokenizer = sentence_piece("Zephyr").tokenizer
    tokenizer.init_kwargs["legacy"] = True  # transformers would not save it.
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    checkpoint = Checkpoint(str(tmp_path), None, "")
    check_exportable(checkpoint)
    check_spacing(checkpoint, "")

    # The tokenizer adds a space after the first <s> and none after the second.
    mixed = "{% for m in messages %}<s>{{ m.role }}<s> {{ m.content }}</s>{% endfor %}"
    with pytest.raises(InputError, match="cannot put spaces around special tokens"):
        check_spacing(checkpoint.with_template(mixed), "")
    tokenizer.chat_template = mixed
    with pytest.raises(InputError, match=r"Set quantize\.gguf=null"):
        exported(ChatFormat(tokenizer, "", [tokenizer.eos_token_id]))


@pytest.mark.parametrize("merges", [[], [("a", "b")]])
def test_a_token_that_only_llama_cpp_would_form_is_warned_of(merges, exported, caplog):
    caplog.set_level(logging.INFO)
    tokens = ["<unk>", "<s>", "</s>", *BYTES, "▁", "a", "b", "ab"]
    tokenizer = LlamaTokenizer({token: number for number, token in enumerate(tokens)}, merges)
    exported(ChatFormat(tokenizer, "", [tokenizer.eos_token_id]))
    assert ("such as 'ab'" in caplog.text) == (not merges)
