import threading

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import nn
from tinygrad_cnn.autograd import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from tinygrad_cnn.core.grad_mode import state
from tinygrad_cnn.core.graph import Observer


def get_error_message(loss):
    with pytest.raises(RuntimeError, match="nan values") as caught:
        loss.backward()
    return str(caught.value)


@pytest.fixture
def x(device):
    return torch.tensor([0.0, -1.0, 4.0], device=device, requires_grad=True)


@pytest.mark.parametrize("function", [torch.log, torch.sqrt])
def test_reports_the_op_that_produced_the_first_nan(x, function):
    with set_detect_anomaly(True):
        result = function(x + 0.5)
        text = get_error_message((result * x).tanh().sum())
    assert f"{function.__name__} produced the first NaN" in text
    assert "result = function(x + 0.5)" in text and __file__ in text


def test_nan_loss_with_finite_gradient_raises(x):
    with detect_anomaly():
        assert "log produced the first NaN" in get_error_message((x + 0.5).log().sum())


def test_reports_the_call_site_of_an_op_whose_backward_produced_nan(x):
    with detect_anomaly():
        root = (x * x).sqrt()
        text = get_error_message((root * 0).sum())
    assert "'SqrtBackward0' returned nan values in its 0th output" in text and "root = (x * x).sqrt()" in text


def test_nan_in_data_is_not_attributed_to_the_layer():
    with detect_anomaly():
        text = get_error_message(nn.Sequential(nn.Linear(1, 2), nn.ReLU())(torch.tensor([[float("nan")]])).sum())
    assert "linear received a NaN" in text and "in a Linear" in text


def test_masked_nan_does_not_raise(x):
    with detect_anomaly():
        torch.where(x > 0, (x + 0.5).log(), 0).sum().backward()
    assert x.grad.tolist() == pytest.approx([0, 0, 1 / 4.5])


def test_unobserved_forward_pass_is_reported(x):
    loss = x.sqrt().sum()
    with detect_anomaly():
        assert "before the forward pass" in get_error_message(loss)


def test_mode_is_nestable_and_thread_local(x):
    observers, other_thread_modes = state.observers, []
    set_detect_anomaly(True)
    try:
        with set_detect_anomaly(False):
            x.sqrt().sum().backward()
        with detect_anomaly(check_nan=False):
            x.sqrt().sum().backward()
        thread = threading.Thread(target=lambda: other_thread_modes.append(is_anomaly_enabled()))
        thread.start()
        thread.join()
        assert is_anomaly_enabled() and other_thread_modes == [False]
        assert "sqrt" in get_error_message(x.sqrt().sum())
    finally:
        set_detect_anomaly(False)
    assert state.observers == observers


def test_other_observers_stay_active(x, monkeypatch):
    ops, observer = [], Observer()
    observer.on_record = lambda node, *_: ops.append(node.op)
    monkeypatch.setattr(state, "observers", (*state.observers, observer))
    with detect_anomaly():
        x.exp()
    x.tanh()
    assert ops == ["exp", "tanh"]


def test_nan_in_one_output_of_several_affects_only_that_output(x):
    with detect_anomaly():
        first, nan, _ = (x + 0.5).log().unbind()
        first.backward(retain_graph=True)
        assert "log produced the first NaN" in get_error_message(nan * 2)
        message = get_error_message(((first - first) * 1).sqrt() * 0)
    assert "The forward pass had no NaN here. It called sqrt" in message


def test_mode_set_inside_another_observers_block_outlasts_it():
    with detect_anomaly():
        with torch.viz.capture():
            set_detect_anomaly(False)
        assert not is_anomaly_enabled()
