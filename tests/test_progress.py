"""The progress line, and its display in a notebook."""

import itertools
import threading
from types import SimpleNamespace

from ogive import progress


def test_notebook_shows_counts_in_one_output_and_empties_it(monkeypatch, capsys):
    bundles, is_shown = [], threading.Event()

    def record_bundle(bundle, raw):
        bundles.append(bundle)
        if "4/8" in bundle.get("text/plain", ""):
            is_shown.set()

    handle = SimpleNamespace(display=record_bundle, update=record_bundle)
    monkeypatch.setitem(vars(progress), "DisplayHandle", lambda: handle)
    monkeypatch.setattr(progress, "_is_notebook", lambda: True)
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=itertools.count(0, 100).__next__))
    with progress.show_progress(), progress.count_steps("Simulating", 8) as count_step:
        for _ in range(4):
            progress.set_stage("A nested stage")
            count_step()
        assert is_shown.wait(timeout=30)
    assert bundles[-2]["text/plain"].startswith(f"Simulating {'█' * 10}{'░' * 10} 4/8")
    assert bundles[-1] == {} and not capsys.readouterr().err
