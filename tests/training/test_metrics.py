import numpy as np
import pytest

from tinygrad_cnn.training import metrics


@pytest.mark.parametrize("true_temperature", [0.4, 2.5])
def test_the_fitted_temperature_corrects_overconfidence_and_underconfidence(true_temperature):
    rng = np.random.default_rng(0)
    calibrated_logits = 3 * rng.standard_normal((5000, 10))
    labels = (calibrated_logits + rng.gumbel(size=calibrated_logits.shape)).argmax(axis=1)  # sampled from softmax
    fitted = metrics.fit_temperature(calibrated_logits * true_temperature, labels)
    assert fitted == pytest.approx(true_temperature, rel=0.05)
