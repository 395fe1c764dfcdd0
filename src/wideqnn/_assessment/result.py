"""What `assess` returns."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from textwrap import fill

import numpy as np

from wideqnn._assessment.facts import (
    Facts,
    answer_facts,
    baseline_facts,
    data_facts,
    recipe_facts,
    score_facts,
)
from wideqnn._diagnosis.diagnose import diagnose_recipe
from wideqnn._diagnosis.findings import Diagnosis
from wideqnn._estimators.base import Fitting
from wideqnn._estimators.qnn import QNNClassifier, QNNRegressor, adopt
from wideqnn._recipe.answer import Answer
from wideqnn._recipe.recipe import Recipe
from wideqnn._recipe.scores import Scorer
from wideqnn._report.summary import summary_lines


class Assessment:
    """What training a circuit on some rows would give. `wq.assess` makes it; print it to read it.

    Parameters
    ----------
    estimator : QNNClassifier or QNNRegressor
        The estimator, fitted but for its weights.
    fitting : Fitting
        The prepared training rows.
    recipe : Recipe
        How the network is trained.
    scorer : Scorer
        The test rows.
    answer : Answer
        What the forecast and real training gave on them.

    Attributes
    ----------
    score : float
        The answer: what one trained network scores on the test rows. It is `trained_score` if
        there is one, and else `forecast_score`.
    metric : {"accuracy", "r2"}
        What the scores are.
    spread : float
        The standard deviation of the score between seeds.
    standard_error : float
        How far the score may be from that on endless test rows.
    forecast_score : float or None
        The score expected of one network in the infinite-width limit, if a forecast was made.
    trained_score : float or None
        The mean of `trained_scores`, if whole networks were really trained.
    trained_scores : tuple of float
        The score of each seed. The first is that of `estimator`.
    baselines : dict
        The scores of a constant ("majority" or "mean"), a "linear" model and an "rbf" support vector
        machine, the last two with scikit-learn's defaults on at most 10,000 rows.
    beats_baseline : bool
        Whether the score passes the constant's by over two standard errors of their difference.
    balanced_accuracy, auc : float or None
        For classes, the mean recall, and the area under the ROC curve of each against the rest.
    confusion : ndarray of shape (classes, classes), or None
        One network's counts of test rows, by true class and then by predicted class.
    verdict : Verdict
        Whether the limit holds here. Agreement with real training outranks the rules of thumb.
    """

    def __init__(
        self,
        estimator: QNNClassifier | QNNRegressor,
        fitting: Fitting,
        recipe: Recipe,
        scorer: Scorer,
        answer: Answer,
    ) -> None:
        self._estimator = estimator
        self._seed = fitting.seed
        self._recipe = recipe
        self._answer = answer._replace(outputs=np.empty(0))
        self._facts = facts = {
            **data_facts(estimator, fitting.problem, scorer),
            **score_facts(scorer, answer.outputs, fitting.problem),
            **baseline_facts(scorer, fitting.problem),
            **answer_facts(answer, scorer.metric),
            **recipe_facts(recipe, answer, estimator),
            "seed": estimator.random_state,
        }
        self.score = answer.score
        self.metric = scorer.metric
        self.spread = answer.spread
        self.standard_error = facts["standard_error"]
        self.forecast_score = answer.forecast_score
        self.trained_score = facts[f"trained_{self.metric}"]
        self.trained_scores = answer.trained_scores
        names = (scorer.constant_name, "linear", "rbf")
        self.baselines = {name: facts[f"{name}_{self.metric}"] for name in names}
        self.beats_baseline = facts["beats_baseline"]
        self.balanced_accuracy = facts.get("balanced_accuracy")
        self.auc = facts.get("auc")
        self.confusion = np.array(facts["confusion"]) if "confusion" in facts else None
        self.verdict = answer.verdict

    @cached_property
    def estimator(self) -> QNNClassifier | QNNRegressor:
        """The fitted estimator: the network that `fit` gives with this seed.

        If the budget left its training unfinished, the first use of this property finishes it.
        """
        recipe = self._recipe
        answer = self._answer
        if not answer.trained or 0 < answer.trained_rows < len(recipe.problem.X):
            trained = recipe.train(self._seed)
        else:
            trained = recipe.finish(answer.trained[0], self._seed)
        adopt(self._estimator, recipe, trained)
        return self._estimator

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The findings of `wq.diagnose` for the network as it is trained here."""
        return diagnose_recipe(self._recipe, self.verdict, self.beats_baseline, self._facts["seed"])

    def to_dict(self) -> Facts:
        """Give every figure as a plain value.

        Returns
        -------
        dict
            The keys of `wideqnn forecast --json`, but for the names of files.
        """
        return dict(self._facts)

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

        facts = self._facts | dict(names or {})
        write_page(Path(path), facts, self.diagnosis, self._recipe, self._answer)

    def __repr__(self) -> str:
        return "\n".join(
            fill(f"{heading:15}{text}", 100, subsequent_indent=" " * 15)
            for heading, text in summary_lines(self._facts)
        )
