"""The default QNNClassifier beside a tuned RBF machine.

    python -m benchmarks.estimators.public_tables FOLDER [MOST_ROWS]

Each CSV file in FOLDER has a header, and its classes in the last column. Up to MOST_ROWS of its rows
(by default 700) are split in half, three times. Both models get the same coded and standardised
features. The RBF machine's C and gamma are tuned by five folds, and its scores are kept in FOLDER.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import wideqnn as wq
from wideqnn.estimators import QNNClassifier

SPLITS = 3


def split_table(path, seed, most_rows=700):
    """X, X_test, y and y_test."""
    table = pd.read_csv(path).sample(frac=1, random_state=seed)[:most_rows]
    y = table.pop(table.columns[-1]).to_numpy()
    X = pd.get_dummies(table, dtype=float)
    has_strata = np.unique(y, return_counts=True)[1].min() > 1
    X, X_test, y, y_test = train_test_split(
        X, y, test_size=0.5, random_state=seed, stratify=y if has_strata else None
    )
    X, X_test = (rows.fillna(X.median()).to_numpy() for rows in (X, X_test))
    return X, X_test, y, y_test


def rbf_score(X, X_test, y, y_test):
    scaler = StandardScaler().fit(X)
    grid = {"C": np.logspace(-1, 3, 5), "gamma": np.logspace(-2, 1, 7) / X.shape[1]}
    search = GridSearchCV(SVC(), grid, cv=StratifiedKFold(5, shuffle=True, random_state=0))
    with warnings.catch_warnings(action="ignore"):  # A class may have fewer rows than folds.
        search.fit(scaler.transform(X), y)
    return search.score(scaler.transform(X_test), y_test)


def qnn_score(X, X_test, y, y_test):
    with warnings.catch_warnings(action="ignore", category=wq.DataWarning):
        return QNNClassifier().fit(X, y).score(X_test, y_test)


def main(folder, most_rows=700):
    kept = Path(folder) / f"rbf-{most_rows}.json"
    rbf_scores = json.loads(kept.read_text()) if kept.exists() else {}
    print("| table | QNNClassifier | RBF | CPU time of a fit |\n" + "|---" * 4 + "|")
    means = []
    for path in sorted(Path(folder).glob("*.csv")):
        splits = [split_table(path, seed, int(most_rows)) for seed in range(SPLITS)]
        if path.stem not in rbf_scores:
            rbf_scores[path.stem] = [rbf_score(*split) for split in splits]
            kept.write_text(json.dumps(rbf_scores))
        began = time.process_time()
        scores = [qnn_score(*split) for split in splits]
        seconds = (time.process_time() - began) / SPLITS
        means.append([np.mean(scores), np.mean(rbf_scores[path.stem]), seconds])
        print("| {} | {:.3f} | {:.3f} | {:.1f} s |".format(path.stem, *means[-1]), flush=True)
    print("| mean | {:.3f} | {:.3f} | {:.1f} s |".format(*np.mean(means, axis=0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
