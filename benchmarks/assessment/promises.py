"""Whether training delivers what `assess` answers, on the pairs of circuit and data in pairs.py.

Run `python -m benchmarks.assessment.promises` with one of these:

    run FOLDER [WORD ...]      assess each pair, and train it with ten other seeds
    limit FOLDER [WORD ...]    compare Forecast.verdict with real training
    earlier FOLDER [WORD ...]  train each pair with the version that is on the path
    report FOLDER              print the table and the counts

Results are kept in FOLDER, one file a pair, so a run resumes. Words pick pairs by their names.
For `earlier`, put the release to compare with on PYTHONPATH.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

import wideqnn as wq
from benchmarks.helpers.pairs import PAIRS
from wideqnn.estimators import QNNClassifier, QNNRegressor

SEEDS = 10
EARLIER_SEEDS = 5
LIMIT_SCALES = (0.1, 0.28, 0.8)
LIMIT_SEEDS = 2
LIMIT_STEPS = 100


def family(y):
    return QNNRegressor if y.dtype.kind == "f" else QNNClassifier


def earlier(network, X, y, X_test, y_test):
    """Slow pairs get fewer seeds."""
    scores = []
    began = time.process_time()
    while len(scores) < EARLIER_SEEDS and time.process_time() - began < 6:
        estimator = family(y)(network, random_state=len(scores) + 1)
        scores.append(estimator.fit(X, y).score(X_test, y_test))
    return {"scores": scores}


def run(network, X, y, X_test, y_test):
    from wideqnn._estimators.base import begin_fit, calibrate
    from wideqnn._estimators.qnn import adopt, recipe_of

    began = time.process_time()
    answer = wq.assess(network, X, y, X_test, y_test)
    result = answer.to_dict() | {"score": answer.score, "seconds": time.process_time() - began}
    result["forecast"] = answer.forecast_score

    # The recipe does not depend on the seed, so the seeds need choose it only once.
    estimator = family(y)(network)
    fitting = begin_fit(estimator, X, y, None)
    recipe = recipe_of(estimator, fitting, needs_held_out=True)
    if estimator.task == "classification":
        calibrate(estimator, fitting.problem, recipe.held_out)
    scores = []
    for seed in range(SEEDS):
        adopt(estimator, recipe, recipe.train(seed))
        scores.append(estimator.score(X_test, y_test))
    result["delivered"] = scores
    return result


def limit(network, X, y, X_test, y_test):
    """`Forecast.verdict` alone: the forecast at its best time, beside real training that far."""
    from wideqnn._estimators.base import begin_fit
    from wideqnn._recipe.limit import can_forecast

    prepared, problem, _ = begin_fit(family(y)(network), X, y, None)
    test = prepared.rows(X_test, y_test)
    return [limit_at(problem, test, scale) for scale in LIMIT_SCALES if can_forecast(problem)]


def limit_at(problem, test, scale):
    from wideqnn._recipe.normalizing import normalized

    problem = normalized(problem.with_inputs(scale * problem.X), exactly=True)
    forecast = wq.Forecast(problem.model, problem.X, problem.targets)

    def score(outputs):
        if test.y.dtype.kind == "f":
            return 1 - np.mean((outputs - test.targets) ** 2) / test.targets.var()
        return np.mean(
            (outputs.argmax(-1) if outputs.shape[-1] > 1 else outputs[..., 0] > 0) == test.y
        )

    run = wq.train(
        forecast.model,
        problem.X,
        problem.targets,
        forecast.model.init(0, size=LIMIT_SEEDS),
        wq.GaussNewton(forecast.best_time),
        callback=lambda state: state.step >= LIMIT_STEPS,
    )
    return {
        "qubits": problem.network.num_qubits,
        "scale": scale,
        "reached": run.times[-1] / forecast.best_time,
        "forecast": score(forecast.predict(scale * test.X).sample(200, seed=0)),
        "real": score(forecast.model(run.theta, scale * test.X)),
        "trusted": forecast.verdict.trusted,
        **{check.name: check.value for check in forecast.verdict.checks},
    }


def report(folder):
    print("| pair | answer | spread | delivered | its spread | earlier | forecast | CPU time |")
    print("|---" * 8 + "|")
    tests = {}

    def count(name, pair, passed):
        tests.setdefault(name, []).append((pair, passed))

    for pair in PAIRS:
        if not (path := folder / f"{pair.name}.run.json").exists():
            continue
        result = json.loads(path.read_text())
        delivered = np.array(result["delivered"])
        gap = result["score"] - delivered[0]
        spread = delivered.std(ddof=1)
        is_honest = spread / 2 <= result["spread"] <= 2 * spread
        is_covered = abs(gap) <= 2 * result["spread"] and is_honest
        count("The answer is kept", pair, abs(gap) <= 0.03 or is_covered)
        count("It is not over 0.1 too high", pair, gap <= 0.1)
        count("The spread is within a factor 2", pair, is_honest)
        before = np.nan
        if (path := folder / f"{pair.name}.earlier.json").exists():
            before = np.mean(json.loads(path.read_text())["scores"])
            count("Not 0.02 below the earlier release", pair, delivered.mean() >= before - 0.02)
        if pair.data.startswith("collinear") or (pair.data[0].isdigit() and " of " in pair.data):
            count("Collinear or few features: R² over 0.8", pair, delivered.mean() > 0.8)
        path = folder / f"{pair.name}.limit.json"
        for entry in json.loads(path.read_text()) if path.exists() else ():
            excess = entry["forecast"] - entry["real"]
            if excess > 0.1:
                count("A forecast 0.1 too high is distrusted", pair, not entry["trusted"])
            if abs(excess) <= 0.02 and entry["qubits"] >= 100:
                count("A right, wide forecast is trusted", pair, entry["trusted"])
        figures = [result["score"], result["spread"], delivered.mean(), spread, before]
        figures.append(np.nan if result["forecast"] is None else result["forecast"])
        cells = " | ".join(f"{figure:.3f}" for figure in figures)
        print(f"| {pair.name}{' *' * pair.held_out} | {cells} | {result['seconds']:.1f} s |")
    print("\nNo threshold was set from the pairs marked *.\n")
    for name, results in tests.items():
        held = [passed for pair, passed in results if pair.held_out]
        misses = "; ".join(pair.name for pair, passed in results if not passed)
        print(
            f"{name}: {sum(passed for _, passed in results)} of {len(results)}, and "
            f"{sum(held)} of {len(held)} marked *." + f" Misses: {misses}" * bool(misses)
        )


def main(command, folder, *words):
    folder = Path(folder)
    if command == "report":
        return report(folder)
    wq.set_threads(1)
    folder.mkdir(parents=True, exist_ok=True)
    for pair in PAIRS:
        path = folder / f"{pair.name}.{command}.json"
        if not path.exists() and (not words or any(word in pair.name for word in words)):
            result = {"run": run, "limit": limit, "earlier": earlier}[command](*pair.load())
            path.write_text(json.dumps(result))
            print(pair.name, flush=True)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
