"""The estimators beside scikit-learn's, with the same parameters: how the labels differ, and the time to fit."""

import functools
import itertools
import warnings

import numpy as np
from common import in_fresh_process, keep_only, load, main, race, report, timed
from sklearn import semi_supervised
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from graphssl_jax import sklearn as ours

NAMES = "LabelPropagation", "LabelSpreading"
RACES = [
    ("digits", 1797, "LabelPropagation", "rbf"),
    ("digits", 1797, "LabelSpreading", "rbf"),
    ("digits", 1797, "LabelPropagation", "knn"),
    ("digits", 1797, "LabelSpreading", "knn"),
    ("MNIST", 15_000, "LabelPropagation", "knn"),
]


def problem(data: str, size: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns pixels from 0 to 1, ten random labels a class, and the truth."""
    x, truth = load_digits(return_X_y=True) if data == "digits" else (load("mnist")[k] for k in ("images", "labels"))
    x, truth, rng = x[:size] / x.max(), truth[:size], np.random.default_rng(seed)
    chosen = [rng.choice(np.flatnonzero(truth == digit), 10, replace=False) for digit in range(10)]
    return x, keep_only(truth, np.concatenate(chosen)), truth


def both(name: str, kernel: str) -> list:
    return [getattr(module, name)(kernel) for module in (ours, semi_supervised)]


def agreement() -> None:
    report("data", "estimator", "accuracy", "scikit-learn's", "labels that differ", "fits that hit max_iter")
    for (data, size), name in itertools.product([("digits", 1797), ("MNIST", 2500)], NAMES):
        rows, stopped = [], np.zeros(2, int)
        for seed in range(10):
            x, y, truth = problem(data, size, seed)
            labels = []
            for side, model in enumerate(both(name, "knn")):
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    labels.append(model.fit(x, y).transduction_)
                stopped[side] += any(warning.category is ConvergenceWarning for warning in caught)
            rows.append(
                [np.mean(same[y < 0]) for same in (*(found == truth for found in labels), np.not_equal(*labels))]
            )
        shares = (f"{share:.1%}" for share in np.mean(rows, axis=0))
        report(f"{data}, {size:,}", name, *shares, f"{stopped[0]}; scikit-learn {stopped[1]}")


def first_fit(data: str, size: int, name: str, kernel: str) -> float:
    return timed(functools.partial(both(name, kernel)[0].fit, *problem(data, size)[:2]))[0]


def speed() -> None:
    report("data", "estimator", "kernel", "fit", "first fit", "scikit-learn", "labels that differ", "steps")
    for data, size, name, kernel in RACES:
        (x, y, _), pair = problem(data, size), both(name, kernel)
        fits = [functools.partial(model.fit, x, y) for model in pair]
        seconds, theirs = race(*fits, rounds=3 if size < 5000 else 1)
        first = in_fresh_process(first_fit, data, size, name, kernel)
        times = f"{seconds:.2g} s", f"{first:.2g} s", f"{theirs / seconds:.1f}x"
        differ = f"{np.mean(pair[0].transduction_ != pair[1].transduction_):.1%}"
        report(f"{data}, {size:,}", name, kernel, *times, differ, f"{pair[0].n_iter_}; scikit-learn {pair[1].n_iter_}")


if __name__ == "__main__":
    main(agreement, speed)
