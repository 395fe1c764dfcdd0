"""Five-fold scores of the estimators with no arguments, beside a standardised RBF support vector machine."""

import time

from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from wideqnn import estimators

FAMILIES = ("InfiniteWidth", "QNN", "Mixture")

if __name__ == "__main__":
    print("| data | RBF | " + " | ".join(FAMILIES) + " |\n" + "|---" * 5 + "|")
    for name in ("breast_cancer", "wine", "iris", "digits", "diabetes"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        kind, folds, baseline = "Classifier", StratifiedKFold, SVC()
        if name == "diabetes":
            kind, folds, baseline = (
                "Regressor",
                KFold,
                TransformedTargetRegressor(SVR(), transformer=StandardScaler()),
            )
        cells = []
        for model in (
            make_pipeline(StandardScaler(), baseline),
            *(getattr(estimators, f + kind)() for f in FAMILIES),
        ):
            began = time.perf_counter()
            score = cross_val_score(model, X, y, cv=folds(5, shuffle=True, random_state=0)).mean()
            cells.append(f"{score:.3f} ({(time.perf_counter() - began) / 5:.2g} s)")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)
