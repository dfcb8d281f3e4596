"""The estimators beside scikit-learn's, with the same parameters: how the labels differ, and the time to fit."""

import functools
import warnings

import numpy as np
from common import in_fresh_process, keep_only, load, main, race, report, timed
from sklearn import semi_supervised
from sklearn.datasets import load_digits

from graphssl_jax import sklearn as ours

# The data, its number of points, the estimator and its parameters.
CASES = [
    ("digits", 1797, "LabelPropagation", {"gamma": 5}),
    ("digits", 1797, "LabelSpreading", {"gamma": 5}),
    ("digits", 1797, "LabelPropagation", {"kernel": "knn"}),
    ("digits", 1797, "LabelSpreading", {"kernel": "knn"}),
    ("MNIST", 15_000, "LabelPropagation", {"kernel": "knn"}),
]


@functools.cache
def problem(name: str, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns pixels from 0 to 1, the labels of the first ten images of each class, and the truth."""
    x, truth = load_digits(return_X_y=True) if name == "digits" else (load("mnist")[k] for k in ("images", "labels"))
    x, truth = x[:size] / x.max(), truth[:size]
    return x, keep_only(truth, np.concatenate([np.flatnonzero(truth == c)[:10] for c in range(10)])), truth


def models(case: int) -> list:
    return [getattr(module, CASES[case][2])(**CASES[case][3]) for module in (ours, semi_supervised)]


def first_fit(case: int) -> float:
    x, y, _ = problem(*CASES[case][:2])
    return timed(functools.partial(models(case)[0].fit, x, y))[0]


def fits() -> None:
    report("data", "estimator", "accuracy", "scikit-learn's", "labels that differ", "fit", "first", "scikit-learn")
    for case, (name, size, _, _) in enumerate(CASES):
        (x, y, truth), pair = problem(name, size), models(case)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            seconds, theirs = race(
                *(functools.partial(model.fit, x, y) for model in pair), rounds=1 + 2 * (size < 5000)
            )
        accuracies = [f"{np.mean((model.transduction_ == truth)[y < 0]):.1%}" for model in pair]
        differ = np.sum(pair[0].transduction_ != pair[1].transduction_)
        times = f"{seconds:.2g} s", f"{in_fresh_process(first_fit, case):.2g} s", f"{theirs / seconds:.1f}x"
        report(f"{name}, {size:,}", pair[0], *accuracies, differ, *times)
        for warning in caught:
            print(f"{warning.filename}: {warning.message}")


if __name__ == "__main__":
    main(fits)
