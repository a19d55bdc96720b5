"""Argument types, and the flags that several commands share."""

import argparse
import contextlib
import math
from collections.abc import Callable


def create_type[T](convert: Callable[[str], T], is_valid: Callable[[T], bool], expected: str) -> Callable[[str], T]:
    """Return an argparse type whose error message includes `expected`."""

    def parse_value(text: str) -> T:
        with contextlib.suppress(ValueError):
            if is_valid(value := convert(text)):
                return value
        raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}")

    return parse_value


def _parse_size(text: str) -> tuple[int, int]:
    height, separator, width = text.lower().partition("x")
    return int(height), int(width if separator else height)


positive_int = create_type(int, lambda value: 1 <= value < 2**31, "a positive integer")
non_negative_int = create_type(int, lambda value: 0 <= value < 2**63, "a non-negative integer")
positive_float = create_type(float, lambda value: 0 < value < math.inf, "a positive number")
non_negative_float = create_type(float, lambda value: 0 <= value < math.inf, "a non-negative number")
fraction = create_type(float, lambda value: 0 <= value < 1, "a fraction in [0, 1)")
int_list = create_type(lambda text: tuple(map(int, text.split(","))), lambda ints: min(ints) > 0, "sizes such as 32,64")
image_size = create_type(_parse_size, lambda size: 1 <= min(size) <= max(size) <= 1024, "32 or 32x48, up to 1024")


def add_checkpoint_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", metavar="FILE", help="a model file or run directory (default: bundled CNN9)")
    parser.add_argument("--model", metavar="FILE.py:CLASS", help="the checkpoint's network, if it is a custom class")
