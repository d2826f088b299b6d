import html
import json
import os
import re
import shutil
import subprocess

import pytest
from support import simulate_dataset

import ogive

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
WIDTHS = (360, 1200)
# The report runs no script and no window is as narrow as a phone, so another page measures it.
MEASUREMENT_SCRIPT = """<script>
const iframes = () => [...document.querySelectorAll("iframe")];
onload = () => document.body.textContent = JSON.stringify(iframes().map(frame => {
  const page = frame.contentDocument;
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    decoded: [...page.images].map(image => image.naturalWidth > 0),
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
  };
}));
</script>"""


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_the_page_fits_a_phone_and_a_desktop_and_fetches_nothing(tmp_path):
    _, table = simulate_dataset("bernoulli", "logit", group_sd=1.0)
    name = "a_long_name_without_a_break_" * 4
    fit = ogive.fit(f"y ~ {name} + f + (1 | g)", table.rename(columns={"x": name}), draws=400, seed=1)
    fit.report(tmp_path / "report.html")
    report = html.escape((tmp_path / "report.html").read_text(encoding="utf-8"))
    frames = "".join(f'<iframe width="{width}" srcdoc="{report}"></iframe>' for width in WIDTHS)
    page = tmp_path / "frames.html"
    page.write_text(f'<!DOCTYPE html><meta charset="utf-8">{MEASUREMENT_SCRIPT}{frames}', encoding="utf-8")
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    measured = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    assert measured == [{"overflow": 0, "decoded": [True] * 6, "fetched": 0}] * len(WIDTHS)
