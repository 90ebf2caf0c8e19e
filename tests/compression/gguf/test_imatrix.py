import gguf
import pytest
import torch

from nightschool.compression.gguf.convert import write_gguf
from nightschool.compression.gguf.imatrix import importance_matrix
from nightschool.core.errors import NightschoolError

TRACES = [list(range(10, 50)), list(range(100, 160))]


def stored(path):
    tensors = gguf.GGUFReader(path).tensors
    return {t.name: torch.tensor(gguf.dequantize(t.data, t.tensor_type)) for t in tensors}


@torch.no_grad()
def test_the_matrix_sums_the_squares_of_each_layer_s_inputs(random_model, tmp_path):
    model = random_model("phi3", {}, num_hidden_layers=1)
    # After the first norm, token 1 is 8 in one feature, and token 2 is 1 in all 64.
    model.model.embed_tokens.weight[1:3] = torch.stack([torch.eye(64)[0], torch.ones(64)])
    model.model.layers[0].input_layernorm.weight.fill_(1)
    importance_matrix(model, [[1, 2], [2, 2, 1]]).write(tmp_path / "imatrix.gguf")
    read = stored(tmp_path / "imatrix.gguf")
    assert read["blk.0.attn_qkv.weight.in_sum2"][0].tolist() == pytest.approx(
        [2 * 64 + 3] + [3] * 63, rel=1e-3
    )
    assert read["blk.0.attn_qkv.weight.counts"].tolist() == [[5]]
    layers = {name.split(".")[2] for name in read}
    assert layers == {"attn_qkv", "attn_output", "ffn_up", "ffn_down"}
    assert not any(each._forward_pre_hooks for each in model.modules())

    model.model.embed_tokens.weight[1] = torch.nan
    with pytest.raises(NightschoolError, match="not finite"):
        importance_matrix(model, [[1]])


def test_llama_quantize_lowers_the_weighted_error_with_it(llama_cpp, random_model, chat, tmp_path):
    model = random_model("llama", {}, hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    for name, gains in model.named_parameters():
        if "norm" in name:
            gains.data[::16] *= 10  # A trained model has a few such large features.
    imatrix = importance_matrix(model, TRACES)
    files = {
        "exact": ("F16", imatrix),
        "plain": ("Q4_K_M", None),
        "guided": ("Q4_K_M", imatrix),
        "again": ("Q4_K_M", imatrix),
    }
    for name, (kind, guide) in files.items():
        write_gguf(model, chat, kind, tmp_path / name, guide)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(files)
    assert (tmp_path / "guided").read_bytes() == (tmp_path / "again").read_bytes()

    exact, plain, guided = (stored(tmp_path / name) for name in ("exact", "plain", "guided"))
    assert len(imatrix.squares) == 7
    ratios = {
        name: float(
            ((guided[name] - exact[name]).square() * squares).sum()
            / ((plain[name] - exact[name]).square() * squares).sum()
        )
        for name, squares in imatrix.squares.items()
    }
    assert max(ratios.values()) < 1
    assert ratios["blk.0.ffn_up.weight"] < 0.6
