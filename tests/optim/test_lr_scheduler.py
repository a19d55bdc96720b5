"""Learning rates of the schedulers against computed values."""

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import optim
from tinygrad_cnn.optim import lr_scheduler


def create_optimizer():
    return optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)


def collect_lrs(scheduler, step_count):
    lrs = []
    for _ in range(step_count):
        lrs.append(scheduler.optimizer.param_groups[0]["lr"])
        scheduler.step()
    return lrs


@pytest.mark.parametrize(
    ("create_scheduler", "expected"),
    [
        (lambda sgd: lr_scheduler.StepLR(sgd, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
        (lambda sgd: lr_scheduler.MultiStepLR(sgd, [1, 4], 0.5), [1, 0.5, 0.5, 0.5, 0.25]),
        (lambda sgd: lr_scheduler.ExponentialLR(sgd, 0.5), [1, 0.5, 0.25]),
        (lambda sgd: lr_scheduler.CosineAnnealingLR(sgd, 2), [1, 0.5, 0, 0.5, 1]),
        (lambda sgd: lr_scheduler.LambdaLR(sgd, lambda epoch: epoch + 1), [1, 2, 3]),
        (lambda sgd: lr_scheduler.OneCycleLR(sgd, 5, 5, pct_start=0.6), [0.2, 2.6, 5, 2.50001, 2e-5]),
    ],
)
def test_learning_rates(create_scheduler, expected):
    assert collect_lrs(create_scheduler(create_optimizer()), len(expected)) == pytest.approx(expected)


def test_plateau_reduces_the_learning_rate():
    scheduler = lr_scheduler.ReduceLROnPlateau(create_optimizer(), patience=1)
    lrs = [scheduler.step(loss) or scheduler.get_last_lr()[0] for loss in torch.tensor([3.0, 2, 2, 2, 1])]
    assert lrs == [1, 1, 1, 0.1, 0.1]


def test_linear_warmup_resumes_from_last_epoch():
    optimizer = create_optimizer()
    collect_lrs(lr_scheduler.LinearLR(optimizer, 0.2, total_iters=4), 2)
    resumed = lr_scheduler.LinearLR(optimizer, 0.2, total_iters=4, last_epoch=1)
    assert collect_lrs(resumed, 4) == pytest.approx([0.6, 0.8, 1, 1])


def test_constant_factor_of_zero_holds_and_cannot_be_undone():
    scheduler = lr_scheduler.ConstantLR(create_optimizer(), 0.0, total_iters=3)
    assert collect_lrs(scheduler, 2) == [0, 0]
    with pytest.raises(ValueError, match="factor of 0"):
        scheduler.step()


@pytest.mark.parametrize("is_nested_first", [True, False])
def test_nested_sequential_schedulers(is_nested_first):
    optimizer = create_optimizer()
    first, second, third = (lr_scheduler.ConstantLR(optimizer, factor, 9) for factor in (0.1, 0.5, 0.25))
    if is_nested_first:
        schedulers, milestone = [lr_scheduler.SequentialLR(optimizer, [first, second], [2]), third], 4
    else:
        schedulers, milestone = [first, lr_scheduler.SequentialLR(optimizer, [second, third], [2])], 2
    scheduler = lr_scheduler.SequentialLR(optimizer, schedulers, [milestone])
    assert collect_lrs(scheduler, 6) == pytest.approx([0.1, 0.1, 0.5, 0.5, 0.25, 0.25])
