"""Every row of the op table gives the CPU's values and gradients on `cuda`, in float32."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from support.budget import scale_example_count
from support.op_table import TABLE, get_op_and_strategy

import tinygrad_cnn as torch
from tinygrad_cnn.testing import Call, calls

HAS_GPU = torch.cuda.is_available()


def evaluate_call(op, call, device):
    def move(x):
        dtype = torch.float32 if x.is_floating_point() else x.dtype
        return x.detach().to(device, dtype, copy=True).requires_grad_(x.requires_grad)

    torch.manual_seed(0)
    call = call.map(move)
    outputs = Call(op(*call.args, **call.kwargs)).tensors()
    tracked, leaves = ([x for x in tensors if x.requires_grad] for tensors in (outputs, call.tensors()))
    upstream = [torch.rand(x.shape).to(x) for x in tracked]
    grads = torch.autograd.grad(tracked, leaves, upstream, allow_unused=True)
    results = [x for x in (*outputs, *grads) if x is not None]
    assert results and all(x.device.type == device for x in results)
    return [x.detach().cpu().numpy() for x in results]


@pytest.mark.parametrize("key", TABLE)
def test_op_matches_the_cpu(key, cuda):
    op, strategy = get_op_and_strategy(key)

    @settings(max_examples=scale_example_count(6 if HAS_GPU else 2), phases=[Phase.generate])
    @given(calls(strategy))
    def compare(call):
        for actual, expected in zip(evaluate_call(op, call, cuda), evaluate_call(op, call, "cpu"), strict=True):
            tolerance = 1e-4 * float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)

    compare()
