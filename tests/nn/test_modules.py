"""Layer behavior that needs no PyTorch to test."""

import numpy as np
import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import nn


def test_dropout2d_zeroes_entire_channels():
    torch.manual_seed(0)
    output = nn.Dropout2d(0.75)(torch.ones(40, 50, 2, 2)).numpy()
    assert (output == output[:, :, :1, :1]).all() and set(np.unique(output)) == {0, 4}
    assert output.mean() == pytest.approx(1, abs=0.1)


def test_attention_mask_needs_one_matrix_per_sample_and_head():
    layer, sequence = nn.MultiheadAttention(4, 2), torch.ones(3, 2, 4)
    assert layer(sequence, sequence, sequence, attn_mask=torch.zeros(4, 3, 3))[0].shape == (3, 2, 4)
    with pytest.raises(RuntimeError, match=r"attn_mask has shape \(2, 3, 3\).* \(4, 3, 3\)"):
        layer(sequence, sequence, sequence, attn_mask=torch.zeros(2, 3, 3))


def test_instance_norm_of_one_pixel_raises():
    with pytest.raises(ValueError, match="more than 1 spatial element"):
        nn.InstanceNorm2d(2)(torch.ones(3, 2, 1, 1))


def test_transposed_key_padding_mask_raises():
    sequence = torch.ones(3, 2, 4)
    with pytest.raises(RuntimeError, match=r"shape \(3, 2\), not \(2, 3\)"):
        nn.MultiheadAttention(4, 2)(sequence, sequence, sequence, torch.zeros(3, 2, dtype=torch.bool))
