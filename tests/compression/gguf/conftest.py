import json
import random
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest
import torch
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    trainers,
)
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    GemmaTokenizer,
    LlamaTokenizer,
    PreTrainedTokenizerFast,
)

from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.gguf.support import check_exportable
from nightschool.engines.torch.engine import TorchEngine
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.io import load_model
from nightschool.types.message import Message
from nightschool.types.sampling import Request, Sampling


@pytest.fixture(scope="session")
def llama_cpp():
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on PATH; .ci/llama-server fetches it")


@pytest.fixture
def served(llama_cpp):
    """A function that posts to `llama-server`, started on a file as its user would start it."""

    @contextmanager
    def served(gguf, context=512):
        with TemporaryDirectory() as folder:
            socket = str(Path(folder, "llama.sock"))
            options = (
                f"--offline --ctx-size {context} --parallel 1 --threads {torch.get_num_threads()}"
            )
            command = ["llama-server", "--model", gguf, "--host", socket, *options.split()]
            transport = httpx.HTTPTransport(uds=socket)
            with (
                subprocess.Popen(command) as process,
                httpx.Client(transport=transport, base_url="http://localhost", timeout=600) as http,
            ):
                try:
                    while not is_ready(http):
                        assert process.poll() is None, "llama-server did not start"
                        time.sleep(0.05)
                    yield lambda path, **body: http.post(path, json=body).raise_for_status().json()
                finally:
                    process.kill()

    return served


def is_ready(http):
    with suppress(httpx.TransportError):
        return http.get("/health").is_success
    return False


@pytest.fixture(scope="session")
def random_model():
    return _random_model


def _random_model(architecture, changes, **shape):
    """Its vocabulary is padded, and no norm or bias is left as it starts."""
    shape = {
        "vocab_size": 320,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "pad_token_id": None,
    } | shape
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **shape | changes))
    for weights in model.parameters():
        weights.data += 0.15 * torch.randn_like(weights)
    return model.eval()


@pytest.fixture
def same_probabilities(served):
    """Checks a file's 20 likeliest next tokens in llama-server against the model's."""

    def same_probabilities(gguf, model, chat, probe, context=512):
        with served(gguf, context) as post:
            forced = [
                [chat.tokenizer.convert_tokens_to_ids("a"), 100]
            ]  # Half a character has none.
            reply = post("/completion", prompt=probe, n_predict=1, n_probs=20, logit_bias=forced)
        theirs = reply["completion_probabilities"][0]["top_logprobs"]
        ours = model(torch.tensor([probe])).logits[0, -1].log_softmax(-1).tolist()
        expected = [ours[token["id"]] for token in theirs]
        assert [token["logprob"] for token in theirs] == pytest.approx(expected, abs=0.03)
        assert len(theirs) == 20

    return same_probabilities


@pytest.fixture
def agreement(served, tmp_path):
    """On how many questions an F16 file has the source's prompt tokens and its greedy tokens.

    llama.cpp starts from the messages, so its template and its tokenizer are the file's.
    """

    def agreement(checkpoint, system, questions, max_tokens):
        check_exportable(checkpoint)
        model, chat = load_model(checkpoint), ChatFormat.load(checkpoint, system)
        write_gguf(model, chat, "F16", tmp_path / "F16.gguf")
        requests = [Request(chat.prompt(question)) for question in questions]
        ours = dict(TorchEngine(model, chat, 64).generate(requests, Sampling(max_tokens, 0.0)))
        prompts = answers = 0
        with served(tmp_path / "F16.gguf") as post:
            for question, request in zip(questions, requests, strict=True):
                turns = {"system": system, "user": question}
                messages = [{"role": role, "content": text} for role, text in turns.items()]
                text = post("/apply-template", messages=messages)["prompt"]
                prompt = post("/tokenize", content=text, add_special=True)["tokens"]
                greedy = {"temperature": 0, "n_predict": max_tokens, "return_tokens": True}
                answer = post("/completion", prompt=text, **greedy)["tokens"]
                prompts += tuple(prompt) == request.prompt
                answers += tuple(answer) == ours[request].tokens
        print(f"Of {len(questions)}, {prompts} prompts and {answers} answers are the same.")
        return prompts, answers

    return agreement


CORPUS = "Be brief. It's  12345 apples, I'LL pay what the user and the model say:    naïve a pear"
ZEPHYR = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content + eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)


@pytest.fixture(scope="session")
def sentence_piece():
    """Makes a family's chat format, whose tokenizer is laid out as the published one is."""
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Replace(" ", "▁")
    trainer = trainers.BpeTrainer(max_token_length=6, show_progress=False)
    learner.train_from_iterator([CORPUS, " " + CORPUS.lower(), " [INST] <|"], trainer)
    learnt = list(json.loads(learner.to_str())["model"]["vocab"])
    # Converted from SentencePiece, a tokenizer has a merge for each way of cutting a token in two.
    cuts = ((token[:n], token[n:]) for token in learnt for n in range(1, len(token)))
    merges = [pair for pair in cuts if set(pair) <= set(learnt)]
    random.Random(0).shuffle(learnt)  # The order of merging must not come from the ids.

    def numbered(*first):
        tokens = [*first, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt]
        return {token: number for number, token in enumerate(dict.fromkeys(tokens))}

    def template(name):
        return (files("trl") / f"chat_templates/{name}.jinja").read_text()

    def llama(chat_template, **options):
        vocabulary = numbered("<unk>", "<s>", "</s>")
        return LlamaTokenizer(vocabulary, merges, chat_template=chat_template, **options)

    def gemma():
        vocabulary = numbered("<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "\n", "\n\n", "▁▁")
        tokenizer = GemmaTokenizer(vocabulary, merges, chat_template=template("gemma3"))
        tokenizer.add_tokens([AddedToken(each, normalized=False) for each in ("\n", "\n\n", "▁▁")])
        tokenizer.add_tokens(["<start_of_turn>", "<end_of_turn>"], special_tokens=True)
        return tokenizer

    def phi():
        backend = Tokenizer(
            models.BPE(numbered("<unk>", "<s>", "</s>"), merges, byte_fallback=True)
        )
        spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        backend.normalizer = normalizers.Sequence(spaces)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
        backend.add_special_tokens(["<unk>", "<s>", "<|endoftext|>"])
        marks = "</s>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"
        backend.add_special_tokens([AddedToken(m, rstrip=True, normalized=False) for m in marks])
        return PreTrainedTokenizerFast(
            tokenizer_object=backend, eos_token="<|endoftext|>", chat_template=template("phi3_5")
        )

    families = {
        "Gemma 3": gemma,
        "Phi-3": phi,
        "Mistral": lambda: llama(template("mistral"), legacy=True),
        "TinyLlama": lambda: llama(ZEPHYR),
        "Zephyr": lambda: llama(ZEPHYR, legacy=True),
    }

    def chat_of(family):
        tokenizer = families[family]()
        return ChatFormat(tokenizer, "Be brief.", [tokenizer.eos_token_id])

    return chat_of


@pytest.fixture
def same_prompts(served):
    """Checks that llama-server makes the chat format's tokens from messages, and reads them."""

    def same_prompts(gguf, chat, conversations):
        with served(gguf) as post:
            for turns in conversations:
                roles = ["user", "assistant"] * len(turns)
                said = [Message(*each) for each in zip(roles, turns, strict=False)]
                messages = [
                    {"role": each.role, "content": each.content}
                    for each in (Message("system", chat.system), *said)
                ]
                text = post("/apply-template", messages=messages)["prompt"]
                tokens = post("/tokenize", content=text, add_special=True)["tokens"]
                names = chat.tokenizer.convert_ids_to_tokens
                assert names(tokens) == names(list(chat.prompt(said)))
                assert turns[-1].strip() in post("/detokenize", tokens=tokens)["content"]

    return same_prompts
