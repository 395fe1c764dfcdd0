"""Results in plain words, as (heading, text) lines. The answer comes first."""

from collections.abc import Iterator
from typing import Any

from wideqnn._data.cells import counted
from wideqnn._diagnosis.findings import some_of
from wideqnn._training.schedules import describe_rate

Facts = dict[str, Any]
Line = tuple[str, str]

_MOST_CLASSES_SHOWN = 6  # in a confusion matrix, unless verbose
_LABEL_WIDTH = 12
_OPTIMIZER_NAMES = {
    "GaussNewton": "Gauss-Newton steps",
    "GradientDescent": "gradient descent",
    "GradientFlow": "gradient flow",
}


def summary_lines(facts: Facts, verbose: bool = False) -> list[Line]:
    lines = [
        *warning_lines(facts),
        *answer_lines(facts),
        *baseline_lines(facts),
        *confusion_lines(facts, verbose),
        ("Forecast", forecast_text(facts)),
        *data_lines(facts),
        *training_lines(facts),
    ]
    if not facts["beats_baseline"]:
        lines.append(("Next", "Find the cause with wideqnn diagnose, or .diagnosis in Python."))
    return lines + list(expert_lines(facts)) * verbose


def delivery_lines(facts: Facts, model_name: str) -> Iterator[Line]:
    """For a model that was trained and saved: what it got, beside what was expected."""
    key, name = metric_of(facts)
    yield from warning_lines(facts)
    yield f"Test {name}", f"{facts[f'test_{key}']:.3f} {error_text(facts)}"
    is_network = f"promised_{key}" in facts
    if is_network:
        text = f"{facts[f'promised_{key}']:.3f} ± {facts['spread']:.3f} between seeds"
        text += f", {_source_text(facts)}"
        if facts["trained_seeds"] and facts[f"forecast_{key}"] is not None:
            text += f"; {facts[f'forecast_{key}']:.3f} for an infinitely wide network"
        yield "Expected", text
    yield from baseline_lines(facts)
    yield from confusion_lines(facts, verbose=False)
    yield from data_lines(facts)
    if is_network:
        yield from training_lines(facts)
    else:
        yield "Circuit", f"{facts['circuit']}, {facts['qubits']:,} qubits"
    yield "Saved to", f"{facts['out']} ({model_name})"


def metric_of(facts: Facts) -> tuple[str, str]:
    """The ending of the scores' keys, and their name."""
    return ("accuracy", "accuracy") if facts["classes"] else ("r2", "R²")


def warning_lines(facts: Facts) -> Iterator[Line]:
    if facts["beats_baseline"]:
        return
    if facts["classes"]:
        constant = f"Always guessing the commonest class scores {facts['majority_accuracy']:.3f}"
    else:
        constant = f"Always guessing the mean scores {facts['mean_r2']:.3f}"
    rows = f"{facts['test_rows']:,} test rows"
    yield (
        "Warning",
        f"This model is no better than the baseline, as far as {rows} can show. {constant}.",
    )


def answer_lines(facts: Facts) -> Iterator[Line]:
    key, name = metric_of(facts)
    score = facts[f"test_{key}"]
    yield f"Test {name}", f"{score:.3f} for one trained network, {_source_text(facts)}"
    yield "", f"± {facts['spread']:.3f} between seeds; {error_text(facts)}"


def _source_text(facts: Facts) -> str:
    if not (seeds := facts["trained_seeds"]):
        return "by the forecast"
    text = "by real training" + f" of {seeds} seeds" * (seeds > 1)
    if facts["trained_rows"] < facts["train_rows"]:
        text += f", on only {facts['trained_rows']:,} of the rows to keep to the time budget"
    return text


def error_text(facts: Facts) -> str:
    return f"± {facts['standard_error']:.3f} standard error on {facts['test_rows']:,} test rows"


def baseline_scores(facts: Facts) -> dict[str, float]:
    """By name, with the constant guess first."""
    key, _ = metric_of(facts)
    constant = {"majority": "majority class"} if facts["classes"] else {"mean": "mean target"}
    names = constant | {"linear": "linear model", "rbf": "RBF SVM"}
    return {words: facts[f"{name}_{key}"] for name, words in names.items()}


def baseline_lines(facts: Facts) -> Iterator[Line]:
    text = ", ".join(f"{score:.3f} {name}" for name, score in baseline_scores(facts).items())
    if facts["baseline_rows"] < facts["train_rows"]:
        text += f", on {facts['baseline_rows']:,} of the rows"
    yield "Baselines", text
    if facts["classes"]:
        yield "By class", by_class_text(facts)


def by_class_text(facts: Facts) -> str:
    return f"balanced accuracy {facts['balanced_accuracy']:.3f}, AUC {facts['auc']:.3f}"


def confusion_lines(facts: Facts, verbose: bool) -> Iterator[Line]:
    if not facts["classes"] or (len(facts["classes"]) > _MOST_CLASSES_SHOWN and not verbose):
        return
    labels = [str(label) for label in facts["classes"]]
    labels = [
        text if len(text) <= _LABEL_WIDTH else text[: _LABEL_WIDTH - 1] + "…" for text in labels
    ]
    table = [["predicted", *labels]]
    table += [
        [f"true {label}", *map(str, row)]
        for label, row in zip(labels, facts["confusion"], strict=True)
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for index, (name, *counts) in enumerate(table):
        cells = [name.ljust(widths[0]), *map(str.rjust, counts, widths[1:])]
        yield "" if index else "Confusion", "  ".join(cells)
    if facts.get("spread"):
        yield "", "These counts are one network's, and the scores above are means over the seeds."


def forecast_text(facts: Facts) -> str:
    score = facts[f"forecast_{metric_of(facts)[0]}"]
    if score is None:
        return facts["verdict"]
    text = f"{score:.3f} for an infinitely wide network"
    if facts["kernel_error"]:
        text += f" (approximate kernels: outputs ± {facts['kernel_error']:.2g})"
    text += f". {facts['verdict']}"
    if not facts["trusted"] and facts["trained_seeds"]:
        text += " The score above comes from real training, and does not rely on the forecast."
    return text


def data_lines(facts: Facts) -> Iterator[Line]:
    source = f"{facts['data']}: " if "data" in facts else ""
    rows = f"{facts['train_rows']:,} training and {facts['test_rows']:,} test rows"
    text = f"{source}{rows}, {facts['features']:,} feature{'s' * (facts['features'] > 1)}"
    if ignored := facts["ignored_columns"]:
        text += f"; left out {some_of(list(map(str, ignored)))}"
    yield "Data", text
    task = facts["task"]
    if classes := facts["classes"]:
        task += f", {len(classes)} classes ({some_of(list(map(str, classes)))})"
    yield "Target", f"column {facts['target']!r}: {task}" if "target" in facts else task


def training_lines(facts: Facts) -> Iterator[Line]:
    circuit = f"{facts['circuit']}, " if "circuit" in facts else ""
    circuit += f"{facts['qubits']:,} qubits, {facts['weights']:,} weights"
    if facts["copies"] > 1:
        circuit += (
            f"; {facts['copies']} copies of it, one for each "
            f"{'class' if facts['classes'] else 'target'}"
        )
    yield "Circuit", circuit
    yield "Inputs", _inputs_text(facts)

    loss = f"on the {facts['loss']} loss"
    rate = _rate_text(facts)
    name = _OPTIMIZER_NAMES.get(facts["optimizer"], facts["optimizer"])
    if facts["optimizer"] in ("GaussNewton", "GradientFlow"):
        count = facts["gauss_newton_steps"]
        method = f"{count} Gauss-Newton step{'s' * (count > 1)}" if count else name
        yield "Training", f"{method} {loss}"
        if facts["steps"]:
            yield (
                "",
                (
                    f"To match this with plain gradient descent, take {facts['steps']:,} steps at "
                    f"learning rate {rate}."
                ),
            )
    else:
        text = f"{facts['steps']:,} steps of {name} {loss}" if facts["steps"] else f"{name} {loss}"
        if facts["batch_size"]:
            text += f", in batches of {facts['batch_size']:,} rows"
        has_rate = facts["learning_rate"] > 0
        yield "Training", text + f", at learning rate {rate}" * has_rate
    if facts["ran_out_of_steps"]:
        yield "", "It ran out of steps. Longer training did better on held-out rows."
    elif facts["was_improving"]:
        yield (
            "",
            (
                "The held-out error was still falling at the longest training tried, so more steps "
                "might do better."
            ),
        )


def _rate_text(facts: Facts) -> str:
    rate = facts["learning_rate"]
    if rate == facts["learning_rate_mse"]:
        return f"{rate:.3g}"
    if facts["loss"] == "squared":
        return describe_rate(rate, facts["train_rows"])
    return f"{rate:.3g}, for a loss that is summed over rows"


def _inputs_text(facts: Facts) -> str:
    steps = ["standardised" if facts["rescaled"] else "as they are"]
    if facts["decorrelated"]:
        steps.append("decorrelated")
    if facts["rescaled"] or facts["input_scale"] != 1:
        steps.append(f"multiplied by {facts['input_scale']:.3g}")
    text = f"{', '.join(steps)}; the output is centred"
    if (norm := f"{facts['norm']:.4g}") != "1":
        text += f" and divided by {norm}"
    if selected := facts["selected_features"]:
        names = some_of([f"feature {name}" if isinstance(name, int) else name for name in selected])
        text += (
            f". The circuit gets only {names}, as training did much better without the other "
            "features."
        )
    return text


def expert_lines(facts: Facts) -> Iterator[Line]:
    """The details that only `--verbose` and the folded part of the page show."""
    key, _ = metric_of(facts)
    if facts["trained_seeds"] != 1:
        count = facts["trained_seeds"] or "infinitely many"
        yield (
            "Ensemble",
            f"{facts[f'ensemble_{key}']:.3f} for the averaged output of {count} networks",
        )
    if cones := facts["cones"]:
        yield (
            "Light cones",
            (
                f"A term of the observable depends on up to {counted(cones['past'], 'weight')} "
                f"(|N|), a weight affects up to {counted(cones['future'], 'term')} (|M|), and a "
                f"term's light cone overlaps up to {cones['degree']:,} (D)."
            ),
        )
    if facts["best_time"] is not None:
        chooser = {"training": "real training", "forecast": "the forecast"}.get(facts["chosen_by"])
        text = f"learning rate × steps = {facts['best_time']:.4g}"
        yield "Time", text + f"; the settings were chosen by {chooser}" * bool(chooser)
    for index, check in enumerate(facts["checks"]):
        status = "passed" if check["passed"] else "failed"
        yield "" if index else "Checks", f"{status} ({check['name']}): {check['message']}"
