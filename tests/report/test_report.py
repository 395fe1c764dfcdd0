"""The HTML report, in a real browser."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from wideqnn._plots.drawing import mark_classes

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "<img src=x onerror=document.title='ran'>"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    rows = np.random.default_rng(0).normal(size=(60, 2))
    lines = [f"a,b,{HOSTILE}", *(f"{a},{b},{HOSTILE if a > 0 else 'plain'}" for a, b in rows)]
    (folder / "data.csv").write_text("\n".join(lines))
    command = ["forecast", "data.csv", "--qubits", "200", "--json", "--report", "page.html"]
    result = subprocess.run(
        [sys.executable, "-m", "wideqnn", *command], cwd=folder, capture_output=True, check=True
    )
    return folder / "page.html", json.loads(result.stdout)


def test_the_page_has_every_part_and_keeps_names_as_text(page):
    text, report = page[0].read_text(encoding="utf-8"), page[1]
    assert (
        text.index('id="verdict"') < text.index("RBF SVM") < text.index("<h2>") < text.index("<img")
    )
    for name, key in (("This circuit", "test"), ("RBF SVM", "rbf"), ("Majority class", "majority")):
        assert f"{name}</th><td>{report[f'{key}_accuracy']:.3f}" in text
    assert "#1 is &lt;img src=x" in text  # The key to the kernel's classes.
    assert "says nothing" not in text
    assert text.index("<details id=") < text.index("|N|") < text.rindex("</details>")
    for phrase in (
        "RBF",
        "theorems",
        "wideqnn forecast data.csv",
        "Seed 0",
        "numba",
        "&lt;img src=x",
    ):
        assert phrase in text
    assert re.findall(r'(?:src|href)="(?!data:)|url\(|<script|<link|<img src=x', text) == []


def test_classes_are_ruled_off_and_their_names_are_not_read_as_formulas():
    ax = Figure().subplots()
    mark_classes(ax, np.array([2, 0, 2, 2, 0]), ["$x^{$", "absent", "last"])
    assert [line.get_xydata()[0].max() for line in ax.lines] == [1.5, 1.5]
    ticks = [(label.get_position()[1], label.get_text()) for label in ax.get_yticklabels()]
    assert ticks == [(0.5, "$x^{$"), (3.0, "last")]
    ax.figure.draw_without_rendering()


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
@pytest.mark.parametrize("width", [380, 1200])
def test_a_browser_shows_it_whole_and_fetches_nothing(page, width, tmp_path):
    probe = tmp_path / "probe.html"
    probe.write_text(f"""<iframe src="{page[0].as_uri()}" width="{width}" onload="
        const page = this.contentDocument, root = page.documentElement;
        document.title = JSON.stringify([
            [...page.images].filter(image => image.naturalWidth > 500).length, page.images.length,
            this.contentWindow.performance.getEntriesByType('resource').length,
            root.scrollWidth - root.clientWidth, page.title]);"></iframe>""")
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    )
    flags += (
        " disable-component-update allow-file-access-from-files dump-dom "
        f"user-data-dir={tmp_path / 'profile'}"
    )
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split()), probe.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert json.loads(re.search("<title>(.*)</title>", shown)[1]) == [
        5,
        5,
        0,
        0,
        "Forecast for data.csv",
    ]
