import json
from contextlib import closing

import pytest
from gguf import GGUFWriter
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from nightschool.compression.gguf.convert import add_tokenizer
from nightschool.compression.gguf.support import PRE_TOKENIZERS, pre_tokenizer
from nightschool.compression.gguf.tokenizer import _step, unpack_tokenizer
from nightschool.core.errors import InputError
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint

TEXT = "It's 12345 + 678 = 13023,\n\n  naïve 日本 <|end|> I'LL see"


def written(folder, fill):
    with closing(GGUFWriter(folder / "model.gguf", "llama")) as writer:
        fill(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
    return folder / "model.gguf"


def round_trip(chat, folder):
    file = written(folder, lambda writer: add_tokenizer(writer, chat, len(chat.tokenizer) + 3))
    unpack_tokenizer(file, folder)
    read = ChatFormat.load(Checkpoint(str(folder), None, ""), chat.system)
    assert read.prompt(TEXT) == chat.prompt(TEXT)
    assert read.stop_tokens == chat.stop_tokens
    assert read.response(chat.completion(TEXT)) == chat.response(chat.completion(TEXT))


def test_a_tokenizer_without_merges_comes_back_as_it_was_written(chat, tmp_path):
    round_trip(chat, tmp_path)


@pytest.mark.parametrize(("steps", "name"), PRE_TOKENIZERS.items(), ids=PRE_TOKENIZERS.values())
def test_each_way_of_splitting_text_comes_back_as_it_was_written(chat, tmp_path, steps, name):
    # Trained with no splitting, its merges cross every boundary that a splitter should keep.
    backend = Tokenizer(models.BPE(ignore_merges=name == "llama-bpe"))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=290, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([TEXT], trainer)
    backend.pre_tokenizer = pre_tokenizers.Sequence([_step(step) for step in steps])
    backend.decoder = decoders.ByteLevel()
    assert pre_tokenizer(json.loads(backend.to_str())) == name
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", chat_template=chat.tokenizer.chat_template
    )
    round_trip(ChatFormat(tokenizer, "Be brief.", [tokenizer.eos_token_id]), tmp_path)


def test_another_kind_of_tokenizer_or_half_a_file_is_refused(chat, tmp_path):
    file = written(tmp_path, lambda writer: writer.add_tokenizer_model("llama"))
    with pytest.raises(InputError, match="Put it in the folder of the Hugging Face model"):
        unpack_tokenizer(file, tmp_path)
    written(tmp_path, lambda writer: add_tokenizer(writer, chat, len(chat.tokenizer)))
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(InputError, match="damaged or cut short"):
        unpack_tokenizer(file, tmp_path)
