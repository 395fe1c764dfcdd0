"""Results in plain words, as (heading, text) lines. The answer comes first."""

import math
from collections.abc import Iterator
from typing import Any

from wideqnn._data.cells import counted, listed
from wideqnn._diagnosis.findings import some_of
from wideqnn._training.schedules import describe_rate

Facts = dict[str, Any]
Line = tuple[str, str]

_MOST_CLASSES_SHOWN = 6  # in a confusion matrix, unless verbose
_LABEL_WIDTH = 12
_MOST_FINDINGS = 3
_GOOD_AUC = 0.7  # By the usual rule of thumb, a model with this AUC discriminates acceptably.
MEASURE_NAMES = {
    "accuracy": "accuracy",
    "r2": "R²",
    "auc": "AUC",
    "balanced_accuracy": "balanced accuracy",
}
_BASELINE_NAMES = {
    "majority": "majority class",
    "mean": "mean target",
    "linear": "linear model",
    "rbf": "RBF SVM",
    "forest": "random forest",
}
_OPTIMIZER_NAMES = {
    "GaussNewton": "Gauss-Newton steps",
    "GradientDescent": "gradient descent",
    "GradientFlow": "gradient flow",
}


def summary_lines(facts: Facts, verbose: bool = False) -> list[Line]:
    lines = [
        *warning_lines(facts),
        *answer_lines(facts),
        *as_written_lines(facts),
        *baseline_lines(facts),
        *confusion_lines(facts, verbose),
        *finding_lines(facts),
        ("Forecast", forecast_text(facts)),
        *data_lines(facts),
        *split_lines(facts),
        *training_lines(facts),
    ]
    if not facts["beats_baseline"]:
        lines.append(("Next", "Find the cause with wideqnn diagnose, or .diagnosis in Python."))
    return lines + list(expert_lines(facts)) * verbose


def delivery_lines(facts: Facts, model_name: str) -> Iterator[Line]:
    """For a model that was trained and saved: what it got, beside what was expected."""
    key, name = metric_of(facts)
    yield from warning_lines(facts)
    yield from _rare_class_lines(facts)
    yield f"Test {name}", f"{facts[f'test_{key}']:.3f} {error_text(facts)}"
    is_network = f"promised_{key}" in facts
    if is_network and not facts["folds"]:
        text = f"{facts[f'promised_{key}']:.3f} ± {facts['spread']:.3f} between seeds"
        text += f", {_source_text(facts)}"
        if facts["trained_seeds"] and facts[f"forecast_{key}"] is not None:
            text += f"; {facts[f'forecast_{key}']:.3f} for an infinitely wide network"
        yield "Expected", text
    if is_network:
        yield from as_written_lines(facts)
    yield from baseline_lines(facts)
    yield from confusion_lines(facts, verbose=False)
    if is_network:
        yield from finding_lines(facts)
    yield from data_lines(facts)
    yield from split_lines(facts)
    if is_network:
        yield from training_lines(facts)
    else:
        yield "Circuit", f"{facts['circuit']}, {facts['qubits']:,} qubits"
    yield "Saved to", f"{facts['out']} ({model_name})"


def metric_of(facts: Facts) -> tuple[str, str]:
    """The ending of the scores' keys, and their name."""
    return ("accuracy", "accuracy") if facts["classes"] else ("r2", "R²")


def score_of(facts: Facts, measure: str) -> float:
    return facts[f"test_{measure}" if measure == metric_of(facts)[0] else measure]


def warning_lines(facts: Facts) -> Iterator[Line]:
    """What must be known before the score is read."""
    if not facts["beats_baseline"]:
        yield "Warning", _no_better_text(facts)
    known = []
    if facts["split"] == "given" and facts["overlap_rows"]:
        known.append(_overlap_text(facts))
    if shared := facts["shared_group_rows"]:
        column = facts["grouped_by"][0]
        known.append(f"The training rows have the {column!r} of {counted(shared, 'test row')}.")
    if known:
        yield "Warning", " ".join([*known, "New rows may score lower."])
    rows = zip(facts["classes"] or (), facts.get("confusion", ()), strict=True)
    if untested := [label for label, counts in rows if not any(counts)]:
        yield (
            "Warning",
            f"No test row is of class {listed(untested)}, so the scores tell nothing of it.",
        )


def _overlap_text(facts: Facts) -> str:
    rows = counted(facts["overlap_rows"], "test row")
    return f"The features of {rows} are also those of a training row."


def _no_better_text(facts: Facts) -> str:
    measure = facts["compared_by"]
    if facts["classes"] and facts["auc"] >= _GOOD_AUC:
        text = (
            f"The AUC of {facts['auc']:.3f} suggests a signal, but {_test_rows_text(facts)} are too "
            "few to show that this model is better than the baseline."
        )
    else:
        text = f"This model is no better than the baseline, as far as {_test_rows_text(facts)} can show."
    guess = "commonest class" if facts["classes"] else "mean"
    if facts["clustered_by"] != "random":
        guess = f"test rows' own {guess}"
    text += f" Always guessing the {guess} scores {facts['constant_to_beat']:.3f}"
    return text + f" in {MEASURE_NAMES[measure]}" * (measure != metric_of(facts)[0]) + "."


def answer_lines(facts: Facts) -> Iterator[Line]:
    key, name = metric_of(facts)
    score = facts[f"test_{key}"]
    yield from _rare_class_lines(facts)
    yield f"Test {name}", f"{score:.3f} for one trained network, {_source_text(facts)}"
    yield "", f"± {facts['spread']:.3f} between seeds; {error_text(facts)}"


def _rare_class_lines(facts: Facts) -> Iterator[Line]:
    """The measures that suit a rare class come before the accuracy, which it flatters."""
    if len(measures := shown_measures(facts)) == 1:
        return
    first, second = (
        f"{facts[key]:.3f} {_plus_or_minus(facts[f'{key}_standard_error'])}" for key in measures[:2]
    )
    heading = "Test AUC" if measures[0] == "auc" else "Balanced acc."
    yield heading, f"{first}; {MEASURE_NAMES[measures[1]]} {second}"
    if rare := facts["rare_class"]:
        label = facts["classes"][rare["index"]]
        yield (
            "",
            f"Class {label!r} has only {rare['share']:.1%} of the rows, so accuracy says little",
        )


def shown_measures(facts: Facts) -> list[str]:
    """Those in which the models are listed, with the one that compares them first."""
    return {
        "auc": ["auc", "balanced_accuracy", "accuracy"],
        "balanced_accuracy": ["balanced_accuracy", "auc", "accuracy"],
    }.get(facts["compared_by"], [facts["compared_by"]])


def as_written_lines(facts: Facts) -> Iterator[Line]:
    if (score := facts["as_written"]) is None:
        return
    if facts["is_as_written"]:
        yield "As written", "This is the score of your circuit and optimiser as they are."
    elif math.isnan(score):
        yield "As written", "With the output left as it is, training diverges or costs too much."
    else:
        text = f"{score:.3f} {metric_of(facts)[1]} with the circuit's output left as it is"
        yield "As written", f"{text}; see Changes below"


def _source_text(facts: Facts) -> str:
    if not (seeds := facts["trained_seeds"]):
        return "by the forecast"
    text = "by real training" + f" of {seeds} seeds" * (seeds > 1)
    if not facts["has_all_rows"]:
        text += f", on only {facts['trained_rows']:,} of the rows to keep to the time budget"
    return text


def error_text(facts: Facts) -> str:
    return f"{_plus_or_minus(facts['standard_error'])} standard error on {_test_rows_text(facts)}"


def _plus_or_minus(error: float) -> str:
    return f"± {error:.3f}" if math.isfinite(error) else "± an unknown"


def _test_rows_text(facts: Facts) -> str:
    text = counted(facts["test_rows"], "test row")
    if facts["clustered_by"] == "groups":
        return f"{text} in {counted(facts['test_clusters'], 'group')}"
    if facts["clustered_by"] == "order":
        return f"{text} in {counted(facts['test_clusters'], 'block')} of time"
    return text


def baseline_names(facts: Facts) -> dict[str, str]:
    """The words for each baseline's key, with the constant guess first."""
    other = "mean" if facts["classes"] else "majority"
    return {name: words for name, words in _BASELINE_NAMES.items() if name != other}


def baseline_lines(facts: Facts) -> Iterator[Line]:
    measures = shown_measures(facts)
    for index, key in enumerate(measures):
        names = baseline_names(facts).items()
        text = ", ".join(f"{facts[f'{name}_{key}']:.3f} {words}" for name, words in names)
        yield "" if index else "Baselines", f"{MEASURE_NAMES[key]}: " * (len(measures) > 1) + text
    if not facts["baselines_have_all_rows"]:
        yield "", f"They were fitted to {facts['baseline_rows']:,} of the rows."
    yield "Comparison", comparison_text(facts)
    if facts["classes"] and len(measures) == 1:
        yield "By class", by_class_text(facts)


def comparison_text(facts: Facts) -> str:
    low, high = facts["difference_interval"]
    relation = "beats" if low > 0 else "is worse than" if high < 0 else "cannot be told from"
    text = (
        f"This model {relation} the best baseline, the {_BASELINE_NAMES[facts['best_baseline']]}: "
        f"{facts['difference']:+.3f} in {MEASURE_NAMES[facts['compared_by']]}"
    )
    if not math.isfinite(low):
        return f"{text}. One group or time gives no interval."
    return f"{text} (95% interval {low:+.3f} to {high:+.3f})."


def by_class_text(facts: Facts) -> str:
    text = f"balanced accuracy {facts['balanced_accuracy']:.3f}"
    return text if math.isnan(facts["auc"]) else f"{text}, AUC {facts['auc']:.3f}"


def finding_lines(facts: Facts) -> Iterator[Line]:
    for index, finding in enumerate(facts["worst_findings"][:_MOST_FINDINGS]):
        yield "" if index else "Findings", f"{finding['message']} {finding['remedy']}"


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
    if facts["forecast_loss"]:
        text += f" on the {facts['forecast_loss']} loss"
    if facts["kernel_error"]:
        text += f" (approximate kernels: outputs ± {facts['kernel_error']:.2g})"
    text += f". {'The verdict is that of one fold. ' * bool(facts['folds'])}{facts['verdict']}"
    if not facts["trusted"] and facts["trained_seeds"]:
        text += " The score above comes from real training, and does not rely on the forecast."
    return text


def data_lines(facts: Facts) -> Iterator[Line]:
    source = f"{facts['data']}: " if "data" in facts else ""
    rows = f"{facts['train_rows']:,} training and {facts['test_rows']:,} test rows"
    if facts["folds"]:
        rows = f"{facts['train_rows']:,} rows"
    text = f"{source}{rows}, {facts['features']:,} feature{'s' * (facts['features'] > 1)}"
    if ignored := facts["ignored_columns"]:
        text += f"; left out {some_of(list(map(str, ignored)))}"
    yield "Data", text
    task = facts["task"]
    if classes := facts["classes"]:
        task += f", {len(classes)} classes ({some_of(list(map(str, classes)))})"
    yield "Target", f"column {facts['target']!r}: {task}" if "target" in facts else task


def split_lines(facts: Facts) -> Iterator[Line]:
    columns = ", ".join(map(repr, facts["grouped_by"]))
    by_time = f" by {facts['ordered_by']!r}" * (facts["ordered_by"] is not None)
    text = {
        "given": "The test rows were given.",
        "random": "The test rows are drawn at random. Copies of a row stay together.",
        "groups": f"The rows are grouped{f' by {columns}' * bool(columns)}, and whole groups are held out"
        + f", the latest{by_time}" * bool(by_time)
        + ".",
        "order": f"The rows are ordered{by_time}, and the test rows come after the training rows.",
    }[facts["split"]]
    if facts["split"] != "given" and (columns or by_time):
        text += " If they are independent, pass --shuffle, or shuffle=True in Python."
    if facts.get("fold_scores"):
        scores = ", ".join(f"{score:.3f}" for score in facts["fold_scores"])
        text += f" The {facts['folds']} folds score {scores}."
    if facts["split"] != "given" and facts.get("overlap_rows"):
        text += f" {_overlap_text(facts)}"
    yield "Split", text


def training_lines(facts: Facts) -> Iterator[Line]:
    circuit = f"{facts['circuit']}, " if "circuit" in facts else ""
    circuit += f"{facts['qubits']:,} qubits, {facts['weights']:,} weights"
    if facts["copies"] > 1:
        circuit += (
            f"; {facts['copies']} copies of it, one for each "
            f"{'class' if facts['classes'] else 'target'}"
        )
    yield "Circuit", circuit
    yield "Changes", " ".join(facts["changes"]) or "None."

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


def expert_lines(facts: Facts) -> Iterator[Line]:
    """The details that only `--verbose` and the folded part of the page show."""
    key, _ = metric_of(facts)
    if facts["trained_seeds"] != 1:
        count = facts["trained_seeds"] or "infinitely many"
        yield (
            "Ensemble",
            f"{facts[f'ensemble_{key}']:.3f} for the averaged output of {count} networks",
        )
    for index, (name, settings) in enumerate(facts["baseline_settings"].items()):
        values = [
            f"{key} = {value:.3g}" if isinstance(value, float) else f"{key} = {value}"
            for key, value in settings.items()
        ]
        yield "" if index else "Tuned", f"{_BASELINE_NAMES[name]}: {', '.join(values)}"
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
