import pytest
import torch

from dinoherd.models.activations import apply_activation


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["relu", "elu"])
def test_values_and_gradients_match_torch(name, dtype):
    torch.manual_seed(0)
    x = (3 * torch.randn(2, 5, 3, 4)).to(dtype, memory_format=torch.channels_last).requires_grad_()
    actual = apply_activation(x.clone(), name)
    expected = getattr(torch.nn.functional, name)(x)
    torch.testing.assert_close(actual, expected)
    output_gradient = torch.randn_like(x)
    gradients = [torch.autograd.grad(y, x, output_gradient)[0] for y in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=0.01, atol=0.01)
