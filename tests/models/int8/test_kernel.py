"""The integer product, against 64-bit integers and against values worked out by hand."""

import numpy as np
import pytest
import torch

from nightschool.models.int8.kernel import Int8Product, Int8Weight


def linear(weight, bias=None):
    layer = torch.nn.Linear(len(weight[0]), len(weight), bias=bias is not None)
    layer.weight.data = torch.as_tensor(weight)
    if bias is not None:
        layer.bias.data = torch.tensor(bias)
    return layer


@pytest.mark.parametrize("tokens", [1, 2, 37])
@pytest.mark.parametrize("width", [2, 7, 576, 1001])
def test_extreme_integers_do_not_saturate(width, tokens):
    random = np.random.default_rng(width)
    weight = random.choice([-128, -127, -65, -64, 0, 1, 64, 65, 127], (40, width))
    weight[0], weight[1], weight[2] = 127, -128, random.integers(-128, 128, width)
    inputs = random.choice([-127, -1, 0, 126, 127], (tokens, width))
    inputs[-1], inputs[0] = -127, 127
    product = Int8Product(Int8Weight(torch.tensor(weight, dtype=torch.int8), torch.ones(40)))
    assert (product.of_integers(inputs.astype(np.float32)) == inputs @ weight.T).all()


def test_each_token_has_its_own_scale_and_each_output_too():
    layer = linear([[1.0, 2.0, -3.0], [0.25, 0.0, 0.5], [0.0, 0.0, 0.0]], bias=[10.0, 20.0, 30.0])
    product = Int8Product(Int8Weight.with_scale(layer, torch.tensor([[0.5], [0.25], [0.0]])))
    # These round to 2 * (127, 2, -1), to (0, -127, 50) / 100, and to nothing.
    tokens = np.float32([[254, 3.2, -2.9], [0.004, -1.27, 0.503], [0, 0, 0]])
    expected = [[254 + 8 + 6 + 10, 63.5 - 1 + 20, 30], [-2.54 - 1.5 + 10, 20.25, 30], [10, 20, 30]]
    np.testing.assert_allclose(product(tokens), expected, rtol=1e-6)


def test_a_token_gives_the_same_bits_in_any_batch():
    torch.manual_seed(0)
    layer = torch.nn.Linear(576, 96)
    product = Int8Product(Int8Weight.with_scale(layer, layer.weight.detach().abs().amax(1) / 127.5))
    tokens = (torch.randn(33, 576) * 10 ** torch.linspace(-6, 6, 33)[:, None]).numpy()
    alone = np.concatenate([product(token[None]) for token in tokens])
    assert (product(tokens) == alone).all()


def test_a_token_that_is_not_finite_spoils_its_own_output_only():
    product = Int8Product(Int8Weight.rounded(linear([[1.0, -1.0]])))
    with np.errstate(invalid="ignore"):
        output = product(np.float32([[np.nan, 1], [np.inf, 1], [127, 27]]))
    assert not np.isfinite(output[:2]).any()
    assert output[2] == pytest.approx(100)


def test_rounding_keeps_each_pair_of_weights_from_saturating():
    weight = Int8Weight.rounded(
        linear([[100.0, 154.0, -254.0], [254.0, -254.0, 2.9], [300, 208, 0]])
    )
    assert weight.scale.tolist() == [2, 2, 4]
    assert weight.integers.tolist() == [[50, 77, -127], [127, -127, 1], [75, 52, 0]]
