"""The HTML report, in a real browser."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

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
    assert text.index('id="verdict"') < text.index("<table") < text.index("<img")
    assert f"{report['test_accuracy']:.3f}" in text
    assert text.index("<details>") < text.index("|N|") < text.index("</details>")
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
        6,
        6,
        0,
        0,
        "Forecast for data.csv",
    ]
