"""The example counts of the property tests. TINYGRAD_CNN_EXAMPLES=50 multiplies each by 50."""

import os

from hypothesis import settings

SCALE = float(os.environ.get("TINYGRAD_CNN_EXAMPLES", 1))


def scale_example_count(count):
    return max(1, round(count * SCALE))


def set_example_count(count):
    """Return a decorator that runs a `@given` test on `count` examples, multiplied by SCALE."""
    return settings(max_examples=scale_example_count(count))
