import pytest
import torch

from nightschool.models.onednn import onednn_inference, onednn_linear


@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="needs x86")
@pytest.mark.parametrize("shape", [(1, 300), (7, 300), (3, 5, 300)])
def test_outputs_and_gradients_are_pytorchs(shape):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(300, 256), torch.nn.Linear(256, 400, bias=False))
    rows = torch.randn(shape, requires_grad=True)

    def results():
        output = model(rows)
        return output, torch.autograd.grad(output.square().sum(), [rows, *model.parameters()])

    expected = results()
    with onednn_linear(model):
        assert type(model[0]) is not torch.nn.Linear
        torch.testing.assert_close(results(), expected, atol=1e-4, rtol=1e-4)
    assert type(model[0]) is torch.nn.Linear


@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="needs x86")
@torch.no_grad()
def test_packed_weights_do_not_outlive_their_block():
    model, rows = torch.nn.Linear(300, 256), torch.randn(5, 1, 300)
    with onednn_linear(model):
        for _ in range(2):
            with onednn_inference(model):
                assert model.packed.is_mkldnn
                torch.testing.assert_close(model(rows), rows @ model.weight.T + model.bias)
            model.weight.mul_(2)
            torch.testing.assert_close(model(rows), rows @ model.weight.T + model.bias)


def test_an_inner_context_uses_and_leaves_the_outer_ones_copies():
    layer = torch.nn.Linear(256, 256)
    with onednn_inference(layer):
        if (outer := getattr(layer, "packed", None)) is None:
            pytest.skip("oneDNN is not used on this processor")
        with onednn_inference(layer):
            assert layer.packed is outer
        assert layer.packed is outer
    assert not hasattr(layer, "packed")
