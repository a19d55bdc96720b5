import sysconfig

import pytest

from tinygrad_cnn.backends.cpu import simd


@pytest.mark.skipif(not sysconfig.get_platform().endswith(("aarch64", "arm64")), reason="needs a 64-bit Arm CPU")
def test_kernels_use_every_neon_register():
    assert (simd.LANES, simd.REGISTER_COUNT) == (4, 32)
