import math

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn.distributions import Bernoulli, Categorical, Distribution, Independent, Normal, Uniform


def test_second_positional_argument_is_event_shape():
    distribution = Independent(Distribution((2, 3), (4,)), 1)
    assert (distribution.batch_shape, distribution.event_shape) == ((2,), (3, 4))


@pytest.mark.parametrize("value", [0.5, -1.0, 3.0, math.nan])
def test_categorical_rejects_a_value_that_is_not_an_index(value):
    with pytest.raises(ValueError, match=r"integer values in \[0, 3\)"):
        Categorical(torch.ones(3)).log_prob(torch.tensor(value))


def test_categorical_rejects_a_scalar_parameter():
    with pytest.raises(ValueError, match="at least 1 dimension"):
        Categorical(torch.tensor(0.3))


def test_normal_rejects_nan_unless_validation_is_off():
    with pytest.raises(ValueError, match="not NaN"):
        Normal(0.0, 1.0).log_prob(torch.tensor(math.nan))
    assert Normal(0.0, 1.0, validate_args=False).log_prob(torch.tensor(math.nan)).isnan()


def test_override_of_one_method_does_not_change_the_others():
    class ShiftedNormal(Normal):
        variance = None

        def rsample(self, sample_shape=()):
            return super().rsample(sample_shape) + 100

    class ZeroEntropyUniform(Uniform):
        def entropy(self):
            return 0

    value = torch.tensor(1.0)
    assert ShiftedNormal(0.0, 1.0).sample() < 50
    assert ShiftedNormal(0.0, 2.0).log_prob(value) == Normal(0.0, 2.0).log_prob(value)
    assert ZeroEntropyUniform(0.0, 2.0).log_prob(value).item() == pytest.approx(-math.log(2))


def test_has_rsample_is_true_for_continuous_distributions():
    distributions = [Normal(0.0, 1.0), Uniform(0.0, 1.0), Bernoulli(0.5), Categorical(torch.ones(2))]
    assert [Independent(distribution, 0).has_rsample for distribution in distributions] == [True, True, False, False]
