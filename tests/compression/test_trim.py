import json
import random

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, PreTrainedTokenizerFast

from nightschool.compression.bpe import Bpe, check_trimmable
from nightschool.compression.trim import TokenUse, ids_in_teacher, save_trimmed
from nightschool.core.errors import InputError
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint

TASK = "the ferry leaves the harbour at seven"
OTHER = "quantum zebras puzzle jovial wizards, naïvely"
AWKWARD = [OTHER, "雨 🙂 é\u0301", "tab\t\tand\n\n  spaces ", "\x00\x7f"]


def trained_tokenizer(kind):
    """A real BPE with merges, of either kind. Its special tokens come last, so that they move."""
    tokenizer = Tokenizer(models.BPE())
    if kind == "byte-level":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer.pre_tokenizer, alphabet = pre_tokenizers.Metaspace(prepend_scheme="never"), []
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([OTHER, OTHER, TASK], trainer)
    if kind != "byte-level":
        learnt = json.loads(tokenizer.to_str())["model"]
        tokens = [*(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
        vocabulary = {token: number for number, token in enumerate(tokens)}
        merges = list(map(tuple, learnt["merges"]))
        tokenizer.model = models.BPE(vocabulary, merges, byte_fallback=True)
    tokenizer.add_special_tokens(["<s>", "</s>"])
    bos = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=bos)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


@pytest.fixture(params=["byte-level", "sentencepiece"])
def tokenizer(request):
    return trained_tokenizer(request.param)


def saved(tokenizer, folder, *, tied=True):
    config = LlamaConfig(
        vocab_size=len(tokenizer) + 3,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        tie_word_embeddings=tied,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=[tokenizer.eos_token_id],
        pad_token_id=len(tokenizer) + 2,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Checkpoint(str(folder), None, "")


def test_a_token_keeps_the_merges_that_form_it_and_no_others():
    tokens = ["a", "b", "c", "bc", "ab", "abc", "cc"]
    merges = [["b", "c"], ["a", "b"], ["ab", "c"], ["a", "bc"], ["c", "c"]]
    model = {"vocab": {token: n for n, token in enumerate(tokens)}, "merges": merges}
    bpe = Bpe({"model": model, "added_tokens": [], "post_processor": None})
    assert bpe.choose([5], size=0) == [0, 1, 2, 3, 5]
    assert bpe.choose([5], size=6) == [0, 1, 2, 3, 4, 5]
    assert bpe.choose([], size=4) == [0, 1, 2, 3]
    assert json.loads(bpe.trimmed([0, 1, 2, 3, 5]))["model"] == {
        "vocab": {"a": 0, "b": 1, "c": 2, "bc": 3, "abc": 4},
        "merges": [["b", "c"], ["a", "bc"]],
    }


@pytest.mark.parametrize("seed", range(5))
def test_used_text_is_split_as_before_and_any_other_still_encodes(tokenizer, seed):
    draw = random.Random(seed)
    text = " ".join(word[draw.randrange(3) :] for word in draw.sample(f"{TASK} {OTHER}".split(), 4))
    bpe = Bpe.of(tokenizer)
    kept = bpe.choose(tokenizer.encode(text), size=0)
    trimmed = Tokenizer.from_str(bpe.trimmed(kept))
    assert len(kept) < len(tokenizer)
    assert [kept[number] for number in trimmed.encode(text).ids] == tokenizer.encode(text)
    for other in AWKWARD:
        assert trimmed.decode(trimmed.encode(other).ids) == other


def test_growth_is_measured_on_conversations_that_chose_no_token(tokenizer):
    chat = ChatFormat(tokenizer, "", [tokenizer.eos_token_id])
    task, other = (tokenizer.encode(text, add_special_tokens=False) for text in (TASK, " zebras"))
    assert TokenUse(chat, [task] * 12).held_out_growth(0) == 0

    use = TokenUse(chat, [other, task, task])
    assert len(other) == 1
    assert use.held_out_growth(0) >= 4
    assert use.held_out_growth(len(tokenizer)) == 0
    assert other[0] in use.kept(0)


@pytest.mark.parametrize("tied", [True, False])
def test_a_trimmed_model_gives_the_same_logits_in_plain_transformers(tokenizer, tied, tmp_path):
    whole = saved(tokenizer, tmp_path / "whole", tied=tied)
    kept = Bpe.of(tokenizer).choose(tokenizer.encode(TASK), size=0)
    trimmed = save_trimmed(whole, whole, "", kept, tmp_path / "trimmed")

    def logits(checkpoint):
        tokens = AutoTokenizer.from_pretrained(checkpoint.location)(TASK, return_tensors="pt")
        return AutoModelForCausalLM.from_pretrained(checkpoint.location)(**tokens).logits

    assert torch.allclose(logits(trimmed), logits(whole)[..., kept], atol=1e-6)
    config, last = trimmed.config(), len(kept) - 1
    assert (config["bos_token_id"], config["eos_token_id"]) == (last - 1, [last])
    assert (config["vocab_size"], config["pad_token_id"]) == (len(kept), None)
    assert ChatFormat.load(trimmed, "").stop_tokens == (last,)
    assert ids_in_teacher(trimmed, whole) == kept
    assert ids_in_teacher(whole, whole) == []


def test_a_token_without_an_embedding_is_kept(tokenizer, tmp_path):
    whole = saved(tokenizer, tmp_path / "whole")
    tokenizer.add_tokens([f"<image_{number}>" for number in range(4)], special_tokens=True)
    tokenizer.save_pretrained(whole.location)
    kept = Bpe.of(tokenizer).choose([], size=0)
    assert kept[-1] == whole.config()["vocab_size"]
    trimmed = save_trimmed(whole, whole, "", kept, tmp_path / "trimmed")
    assert trimmed.config()["vocab_size"] == len(kept)


@pytest.mark.parametrize(
    ("model", "config"),
    [(models.Unigram([("a", 0.0)], 0), {}), (models.BPE(), {"vocab_size_per_layer_input": 8})],
)
def test_what_cannot_be_trimmed_is_refused(model, config, tmp_path):
    Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"distill\.vocabulary=null"):
        check_trimmable(Checkpoint(str(tmp_path), None, ""))
