import pytest

from despur.evaluation.accuracy import Accuracy, score


# The roots of (p - correct/count)² = 1.96² p(1 - p)/count.
@pytest.mark.parametrize(
    ("correct", "count", "low", "high"), [(81, 263, 0.2553, 0.3662), (15, 148, 0.0624, 0.1605), (0, 20, 0, 0.1611)]
)
def test_wilson_intervals(correct, count, low, high):
    accuracy = Accuracy(correct, count)
    assert (accuracy.low, accuracy.high) == pytest.approx((low, high), abs=1e-4)


def test_the_mean_is_over_images_and_the_worst_over_groups():
    scores = score([True, True, True, False, True, False], list("aaaabb"))
    assert (scores.mean, scores.worst) == (Accuracy(4, 6), Accuracy(1, 2))
