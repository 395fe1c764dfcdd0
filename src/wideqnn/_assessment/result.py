"""What `assess` returns."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from textwrap import fill

import numpy as np

from wideqnn._assessment.comparison import Facts
from wideqnn._assessment.evaluation import Evaluation, is_as_written, score_as_written
from wideqnn._assessment.facts import (
    answer_facts,
    changes,
    data_facts,
    input_names,
    least_trusted,
    recipe_facts,
)
from wideqnn._diagnosis.diagnose import diagnose_recipe, recipe_findings
from wideqnn._diagnosis.findings import Diagnosis
from wideqnn._errors import TooCostlyError
from wideqnn._estimators.qnn import QNNClassifier, QNNRegressor, adopt
from wideqnn._report.summary import baseline_names, summary_lines


class Assessment:
    """What training a circuit on some rows would give. `wq.assess` makes it; print it to read it.

    Parameters
    ----------
    evaluation : Evaluation
        The recipes, the trained networks and the baselines.
    is_own_circuit : bool
        Whether the user wrote the circuit, so that `as_written` is of interest.

    Attributes
    ----------
    score : float
        The answer: what one trained network scores on the test rows. It is `trained_score` if
        there is one, and else `forecast_score`. With folds, it is the mean over them.
    metric : {"accuracy", "r2"}
        What the scores are.
    spread : float
        The standard deviation of the score between seeds.
    standard_error : float
        How far the score may be from that on endless test rows. It counts groups or blocks of time.
    split : {"random", "groups", "order", "given"}
        How the test rows were chosen.
    overlap_rows : int
        How many test rows have the same features as a training row.
    fold_scores : list of float, or None
        The score on each fold, if there are folds.
    changes : list of str
        A sentence for each thing that was done to the inputs, the output and the targets.
    forecast_score : float or None
        The score expected of one network in the infinite-width limit, if a forecast was made.
    trained_score : float or None
        The mean of `trained_scores`, if whole networks were really trained.
    trained_scores : tuple of float
        The score of each seed. Without folds, the first is that of `estimator`.
    baselines : dict
        The scores of a constant ("majority" or "mean"), a "linear" model, an "rbf" support vector
        machine and a random "forest". The last three are tuned on the training rows.
    compared_by : {"accuracy", "r2", "auc", "balanced_accuracy"}
        The measure of the next five. It is the AUC if a class is rare, and the balanced accuracy if
        the classes have weights.
    beats_baseline : bool
        Whether the network is better than the constant, beyond the luck of these test rows.
    best_baseline : str
        The baseline that did best on the test rows.
    difference : float
        The network's measure minus that baseline's.
    difference_interval : tuple of float
        A 95% interval for that difference, from both models' results on the same rows.
    beats_best_baseline : bool
        Whether all of the interval is above zero.
    balanced_accuracy, auc : float or None
        For classes, the mean recall, and the area under the ROC curve of each against the rest.
    confusion : ndarray of shape (classes, classes), or None
        One network's counts of test rows, by true class and then by predicted class.
    verdict : Verdict
        Whether the limit holds here. Agreement with real training outranks the rules of thumb.
    """

    def __init__(self, evaluation: Evaluation, is_own_circuit: bool = True) -> None:
        holdout, runs, final, comparison, _ = evaluation
        answers = [run.answer for run in runs]
        # With folds, no network has been trained on the rows of the final fit.
        described = answers[0] if runs[0].fit is final else answers[0]._replace(trained=())
        self.metric = "r2" if holdout.classes is None else "accuracy"
        self.changes = changes(final, holdout.final)
        self._is_own_circuit = is_own_circuit
        self._evaluation = evaluation._replace(
            runs=[run._replace(answer=run.answer._replace(outputs=np.empty(0))) for run in runs]
        )
        self._facts = facts = {
            **data_facts(holdout, final.estimator.features_),
            **comparison.facts([run.fit.estimator for run in runs], [a.outputs for a in answers]),
            **answer_facts(answers, self.metric),
            **recipe_facts(final.recipe, described, final.estimator),
            "has_all_rows": all(
                run.answer.trained_rows in (0, len(run.fit.recipe.problem.X)) for run in runs
            ),
            "changes": self.changes,
            "is_as_written": is_as_written(final.estimator),
            "seed": final.estimator.random_state,
        }
        self.score = facts[f"test_{self.metric}"] = float(np.mean([a.score for a in answers]))
        self.spread = facts["spread"]
        self.standard_error = facts["standard_error"]
        self.split = facts["split"]
        self.overlap_rows = facts["overlap_rows"]
        self.fold_scores = facts["fold_scores"]
        self.forecast_score = facts[f"forecast_{self.metric}"]
        self.trained_score = facts[f"trained_{self.metric}"]
        by_seed = zip(*(answer.trained_scores for answer in answers), strict=False)
        self.trained_scores = tuple(float(np.mean(scores)) for scores in by_seed)
        self.baselines = {name: facts[f"{name}_{self.metric}"] for name in baseline_names(facts)}
        self.compared_by = facts["compared_by"]
        self.beats_baseline = facts["beats_baseline"]
        self.best_baseline = facts["best_baseline"]
        self.difference = facts["difference"]
        self.difference_interval = tuple(facts["difference_interval"])
        self.beats_best_baseline = facts["beats_best_baseline"]
        self.balanced_accuracy = facts.get("balanced_accuracy")
        self.auc = facts.get("auc")
        self.confusion = np.array(facts["confusion"]) if "confusion" in facts else None
        self.verdict = least_trusted(answers).verdict

    @cached_property
    def as_written(self) -> float:
        """The score with the circuit's output left as it is, or `score` if that was not changed.

        The inputs stay as they were prepared. The first use of this property trains those networks.
        It is NaN if their training diverges, or is out of reach.
        """
        _, runs, _, _, time_budget = self._evaluation
        return float(np.mean([score_as_written(run, time_budget) for run in runs]))

    @cached_property
    def estimator(self) -> QNNClassifier | QNNRegressor:
        """The fitted estimator, with this seed. With folds, it is fitted to all the rows.

        If its training is still unfinished, the first use of this property finishes it.
        """
        estimator, fitting, recipe = final = self._evaluation.final
        fit, _, answer = self._evaluation.runs[0]
        if fit is final and answer.trained and answer.trained_rows in (0, len(recipe.problem.X)):
            trained = recipe.finish(answer.trained[0], fitting.seed)
        else:
            trained = recipe.train(fitting.seed)
        adopt(estimator, recipe, trained)
        return estimator

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The findings of `wq.diagnose` for the network as it is trained here."""
        final = self._evaluation.final
        seed = self._facts["seed"]
        return diagnose_recipe(
            final.recipe, self.verdict, self.beats_baseline, seed, input_names(final)
        )

    @cached_property
    def _worst_findings(self) -> Diagnosis:
        final = self._evaluation.final
        try:
            return recipe_findings(final.recipe, input_names(final))
        except TooCostlyError:  # The answer stands without them.
            return Diagnosis(())

    def to_dict(self) -> Facts:
        """Give every figure as a plain value.

        Returns
        -------
        dict
            The keys of `wideqnn forecast --json`, but for the names of files.
        """
        return self._facts | {
            "as_written": self.as_written if self._is_own_circuit else None,
            "worst_findings": [finding._asdict() for finding in self._worst_findings],
        }

    def to_html(
        self, path: str | os.PathLike[str], names: Mapping[str, object] | None = None
    ) -> None:
        """Write a self-contained page with the answer, the findings and plots.

        Parameters
        ----------
        path : str or path
            The file to write. An existing one is replaced.
        names : dict, optional
            What to call the "data", the "target" and the "circuit", and a "command" for the footer.
        """
        from wideqnn._report.page import write_page  # It loads Matplotlib.

        fit, _, answer = self._evaluation.runs[0]
        facts = self.to_dict() | dict(names or {})
        write_page(Path(path), facts, self.diagnosis, fit.recipe, answer)

    def __repr__(self) -> str:
        return "\n".join(
            fill(f"{heading:15}{text}", 100, subsequent_indent=" " * 15)
            for heading, text in summary_lines(self.to_dict())
        )
