"""llama.cpp's server on loopback, as a real OpenAI-compatible endpoint."""

import secrets
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import pytest

from nightschool.config.endpoint import EndpointSettings


@pytest.fixture(scope="session")
def llama_server(request, tmp_path_factory):
    """The settings that reach a `llama-server` with the smoke recipe's teacher, behind a key."""
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on PATH; .ci/llama-server fetches it")
    folder, key = tmp_path_factory.mktemp("llama-server"), secrets.token_hex(16)
    write_gguf(request.getfixturevalue("tiny_teacher"), folder / "teacher.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Keys and values in fp32, so that the samples can be compared with transformers'.
    options = (
        f"--model teacher.gguf --host 127.0.0.1 --port {port} --api-key {key} --jinja --offline "
        "--threads 1 --parallel 4 --ctx-size 2048 --cache-type-k f32 --cache-type-v f32"
    )
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(
            ["llama-server", *options.split()], cwd=folder, stdout=log, stderr=log
        ) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("LLAMA_SERVER_KEY", key)
        try:
            if not becomes_healthy(process, f"http://127.0.0.1:{port}/health"):
                pytest.fail(f"llama-server did not start:\n{(folder / 'log').read_text()[-2000:]}")
            yield EndpointSettings(
                url=f"http://127.0.0.1:{port}/v1", key_variable="LLAMA_SERVER_KEY", retries=0
            )
        finally:
            process.kill()


def becomes_healthy(process, url):
    for _ in range(600):
        with suppress(httpx.TransportError):
            if httpx.get(url).is_success:
                return True
        if process.poll() is not None:
            break
        time.sleep(0.1)
    return False


def write_gguf(checkpoint, path):
    """The tiny Llama in llama.cpp's format, since conda-forge's package has no converter."""
    import gguf

    from nightschool.models.chat.chat_template import ChatFormat
    from nightschool.models.io import load_model

    model, tokenizer = load_model(checkpoint), ChatFormat.load(checkpoint, "").tokenizer
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    kinds = [gguf.TokenType.NORMAL] * len(tokenizer)
    for number, token in tokenizer.added_tokens_decoder.items():
        kinds[number] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_types(kinds)
    writer.add_token_merges(["ÿ ÿ"])  # One is required, and no UTF-8 text has this byte.
    writer.add_bos_token_id(tokenizer.eos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features, and transformers the two halves of a head.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
