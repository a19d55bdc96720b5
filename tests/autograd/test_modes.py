import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tinygrad_cnn as torch

X = torch.ones(2, requires_grad=True)


def is_recording():
    return (X * 2).requires_grad


@pytest.mark.parametrize("disable", [torch.no_grad, torch.inference_mode, lambda: torch.set_grad_enabled(False)])
def test_modes_nest_and_are_restored_after_an_error(disable):
    with pytest.raises(KeyError), disable():
        assert not is_recording()
        with torch.enable_grad():
            assert is_recording()
        assert not is_recording()
        raise KeyError
    assert is_recording()


@pytest.mark.parametrize(
    "decorator",
    [lambda: torch.no_grad, torch.no_grad, lambda: torch.inference_mode, lambda: torch.set_grad_enabled(False)],
)
def test_a_decorator_applies_only_during_the_call(decorator):
    decorated = decorator()(is_recording)
    assert (is_recording(), decorated(), is_recording()) == (True, False, True)


def test_a_decorated_generator_runs_in_its_mode_and_its_caller_does_not():
    @torch.no_grad()
    def generate_modes():
        yield is_recording()
        yield is_recording()

    assert [(inside, is_recording()) for inside in generate_modes()] == [(False, True)] * 2


def test_set_grad_enabled_works_as_a_plain_call():
    torch.set_grad_enabled(False)
    try:
        assert not is_recording()
    finally:
        torch.set_grad_enabled(True)
    assert is_recording()


def test_each_thread_has_its_own_mode():
    both_inside = threading.Barrier(2, timeout=30)

    def work(mode):
        with mode():
            both_inside.wait()
            seen = is_recording()
            both_inside.wait()
        return seen, is_recording()

    with torch.no_grad(), ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [torch.no_grad, torch.enable_grad])) == [(False, True), (True, True)]
        assert not is_recording()


def test_threads_differentiate_side_by_side():
    def slope(point):
        x = y = torch.tensor(float(point), requires_grad=True)
        for _ in range(300):
            y = y + x * x
        y.backward()
        return x.grad.item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slope, range(8))) == [1 + 600 * point for point in range(8)]


def test_backward_works_under_no_grad():
    x = torch.ones(2, requires_grad=True)
    loss = (x * 3).sum()
    with torch.no_grad():
        loss.backward()
        assert not is_recording()
    assert x.grad.tolist() == [3, 3]
