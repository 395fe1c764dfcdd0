"""A model's scores on the test rows beside the baselines', and whether it beats them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._assessment.baselines import (
    IMPOSSIBLE,
    MOST_ROWS,
    BaselineRows,
    constant_values,
    tuned_baselines,
)
from wideqnn._assessment.measures import CONFIDENCE, MEASURES, Measured
from wideqnn._data.duplicates import is_among
from wideqnn._data.features import Features
from wideqnn._data.holdout import Holdout, Labelled
from wideqnn._data.scaling import Scaling
from wideqnn._data.split import Splitter
from wideqnn._data.targets import Classes, Quantities
from wideqnn._errors import InputError
from wideqnn._estimators.base import Classifier, Estimator
from wideqnn._estimators.weights import ClassWeight, with_class_weights
from wideqnn._progress import task

Facts = dict[str, Any]
Scores = dict[str, Measured]  # by measure

_RARE = 0.25  # A class with this share of the largest's rows hardly shows in the accuracy.
# The AUC is a second chance to beat the constant, so it must add little to the false alarms.
_SECOND_CONFIDENCE = 0.995
_FURTHEST = 1e6  # standard deviations. Beyond that, a baseline's arithmetic might overflow.


class Comparison:
    """The baselines on each pair of training and test rows, against which any model can be scored.

    `estimators` are fitted to the pairs' training rows, at least as far as their coding goes.
    """

    def __init__(self, holdout: Holdout, estimators: Sequence[Estimator]) -> None:
        class_weight = getattr(estimators[0], "class_weight", None)
        self._classes = classes = holdout.classes
        self._metric = "r2" if classes is None else "accuracy"
        self._rare_class = _rare_class(holdout)
        self._measure = self._metric
        if class_weight is not None:
            self._measure = "balanced_accuracy"
        elif self._rare_class is not None:
            self._measure = "auc"
        self._pairs: list[_Pair] = []
        with task("Tuning the baselines") as report:
            for (train, test), estimator in zip(holdout.pairs, estimators, strict=True):
                report(len(self._pairs) / len(estimators))
                self._pairs.append(
                    _Pair(train, test, estimator.features_, classes, class_weight, self._measure)
                )
        self._splitter = holdout.test_splitter
        if holdout.is_given and self._splitter.kind == "random":
            self._splitter = self._pairs[0].test_copies

    def facts(self, estimators: Sequence[Estimator], outputs: Sequence[Floats]) -> Facts:
        """For each pair, `outputs` (networks, rows, columns) are read as its estimator reads them."""
        values = list(map(self._values, estimators, outputs))
        scores = self._scores(values)
        baselines = {
            name: self._scores([pair.baselines[name] for pair in self._pairs])
            for name in self._pairs[0].baselines
        }
        fold_scores = [each.value for each in self._by_pair(self._metric, values)]
        measure = self._metric if math.isnan(scores[self._measure].value) else self._measure
        facts: Facts = {
            f"test_{self._metric}": scores[self._metric].value,
            "standard_error": scores[self._metric].standard_error(self._splitter),
            "fold_scores": fold_scores if fold_scores[1:] else None,
            "compared_by": measure,
            **self._against_constant(scores, next(iter(baselines.values())), measure),
            **self._against_best(scores, baselines, measure),
            **{
                f"{name}_{key}": each[key].value for name, each in baselines.items() for key in each
            },
            "baseline_rows": min(self._pairs[-1].train_rows, MOST_ROWS),
            "baselines_have_all_rows": all(pair.train_rows <= MOST_ROWS for pair in self._pairs),
            "baseline_settings": self._pairs[-1].settings,
            "test_clusters": int(self._splitter.clusters().max()) + 1,
            "clustered_by": self._splitter.kind,
            "overlap_rows": sum(pair.overlap_rows for pair in self._pairs),
        }
        if self._classes is not None:
            confusion = np.zeros((len(self._classes.labels),) * 2, int)
            for pair, each in zip(self._pairs, values, strict=True):
                np.add.at(confusion, (pair.truth, each[0].argmax(axis=1)), 1)
            facts |= {"confusion": confusion.tolist(), "rare_class": self._rare_class}
            for key in ("balanced_accuracy", "auc"):
                facts[key] = scores[key].value
                facts[f"{key}_standard_error"] = scores[key].standard_error(self._splitter)
        return facts

    def _scores(self, values: Sequence[Floats]) -> Scores:
        """Each measure's mean over the pairs, from the values (models, rows, columns) for each."""
        if self._classes is None:
            return {"r2": Measured.mean(self._by_pair("r2", values))}
        # A class's recall counts its rows in all the folds, of which some may have none.
        models = min(map(len, values))
        pooled = np.concatenate([each[:models] for each in values], axis=1)
        truth = np.concatenate([pair.truth for pair in self._pairs])
        return {
            "accuracy": Measured.mean(self._by_pair("accuracy", values)),
            "balanced_accuracy": MEASURES["balanced_accuracy"](pooled, truth),
            "auc": Measured.mean(self._by_pair("auc", values)),
        }

    def _by_pair(self, measure: str, values: Sequence[Floats]) -> list[Measured]:
        pairs = zip(values, self._pairs, strict=True)
        return [MEASURES[measure](each, pair.truth) for each, pair in pairs]

    def _values(self, estimator: Estimator, outputs: Floats) -> Floats:
        """Scores for all the table's classes, or quantities in the table's units."""
        if not isinstance(estimator, Classifier):
            target: Quantities = estimator.target_
            return outputs * target.spread.ravel() + target.mean.ravel()
        assert self._classes is not None
        scores = estimator.calibration_.scores(outputs)
        values = np.full((*scores.shape[:2], len(self._classes.labels)), IMPOSSIBLE)
        values[..., self._classes(estimator.classes_)] = scores
        return values

    def _against_constant(self, scores: Scores, constant: Scores, measure: str) -> Facts:
        if self._splitter.kind != "random":
            # Where the level drifts or differs by group, the training rows' constant is easily
            # beaten by luck. So the one to beat is the best for the test rows themselves.
            constant = self._scores([pair.best_constant for pair in self._pairs])
        tests = [(measure, CONFIDENCE)] + [("auc", _SECOND_CONFIDENCE)] * ("auc" in scores)
        is_better = any(
            scores[key].minus(constant[key]).interval(self._splitter, confidence)[0] > 0
            for key, confidence in tests
        )
        return {"beats_baseline": is_better, "constant_to_beat": constant[measure].value}

    def _against_best(self, scores: Scores, baselines: dict[str, Scores], measure: str) -> Facts:
        best = max(baselines, key=lambda name: baselines[name][measure].value)
        difference = scores[measure].minus(baselines[best][measure])
        low, high = difference.interval(self._splitter)
        return {
            "best_baseline": best,
            "difference": difference.value,
            "difference_interval": [low, high],
            "beats_best_baseline": low > 0,
        }


class _Pair:
    """The truth of one set of test rows, and the values of baselines fitted to its training rows."""

    def __init__(
        self,
        train: Labelled,
        test: Labelled,
        features: Features,
        classes: Classes | None,
        class_weight: ClassWeight | None,
        measure: str,
    ) -> None:
        numbers = features.filled(train.X)
        test_numbers = features.filled(test.X)
        self.train_rows = len(numbers)
        self.overlap_rows = int(is_among(test_numbers, numbers).sum())
        self.test_copies = Splitter.of_copies(test_numbers)
        truth, self.truth = (
            np.asarray(y, float).reshape(len(y), -1) if classes is None else classes(y)
            for y in (train.y, test.y)
        )
        weights = None
        if class_weight is not None:
            known = Classes.fit(train.y.ravel())
            weights = with_class_weights(None, class_weight, known, known(train.y))
        scaling = features.scaling or Scaling.fit(numbers)
        count = 0 if classes is None else len(classes.labels)
        splitter = train.relations.splitter
        rows = BaselineRows(_versions(numbers, scaling), truth, weights, splitter, count)
        tuned = tuned_baselines(rows, _versions(test_numbers, scaling), measure)
        values = {"mean" if classes is None else "majority": constant_values(rows, len(test.y))}
        values |= {name: baseline.values for name, baseline in tuned.items()}
        self.baselines = {name: each[None] for name, each in values.items()}
        self.settings = {name: baseline.settings for name, baseline in tuned.items()}
        in_hindsight = constant_values(rows._replace(truth=self.truth), len(test.y))
        self.best_constant = in_hindsight[None]


def check_test_targets(holdout: Holdout) -> None:
    """R² needs targets that vary. This says so before anything is trained."""
    for _, test in holdout.pairs:
        if holdout.classes is None and not Quantities.fit(test.y).spread.any():
            remedy = "fewer folds" if holdout.pairs[1:] else "more test rows"
            raise InputError(
                f"Every test row has the same target, so R² is undefined. Use {remedy}."
            )


def _versions(numbers: Floats, scaling: Scaling) -> list[Floats]:
    """The features standardised but not clipped and, if any has outliers, as the network gets them."""
    unbounded = np.full(len(scaling.low), math.inf)
    plain = replace(scaling, low=-unbounded, high=unbounded, knots=None)(numbers)
    versions = [np.clip(plain, -_FURTHEST, _FURTHEST)]
    return [*versions, scaling(numbers)] if scaling.knots else versions


def _rare_class(holdout: Holdout) -> Facts | None:
    if holdout.classes is None:
        return None
    counts = np.bincount(holdout.classes(holdout.final.y), minlength=len(holdout.classes.labels))
    if counts.min() >= _RARE * counts.max():
        return None
    return {"index": int(counts.argmin()), "share": float(counts.min() / counts.sum())}
