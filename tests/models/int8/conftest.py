import pytest
import torch

from nightschool.models.int8.kernel import has_kernels


@pytest.fixture(autouse=True, scope="session")
def _kernels():
    if not has_kernels(torch.device("cpu")):
        pytest.skip("the integer kernels need an x86 CPU with AVX2")
