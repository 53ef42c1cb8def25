import queue
import subprocess
import sys

import pytest

from despur import terminal
from despur.terminal import activity, progress


@pytest.fixture
def wait_for(monkeypatch):
    lines = queue.Queue()
    monkeypatch.setattr(terminal, "_SECONDS_OF_SILENCE", 0.01)
    monkeypatch.setattr(terminal, "say", lines.put)
    return lambda start: next(line for _ in range(5000) if (line := lines.get(timeout=60)).startswith(start))


def test_a_log_hears_of_a_step_even_while_it_does_not_advance(wait_for):
    with activity("Working"):
        assert wait_for("Working: ").endswith("so far")
        with activity("Loading"):
            assert wait_for("Loading: ").endswith("so far")
        with progress("Training", 1000) as advance, progress("Encoding", 5):
            advance(250)
            assert wait_for("Training: 250/1,000, ").endswith("left")


def test_a_terminal_gets_one_bar_for_steps_within_each_other(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress("Outer", 2), progress("Inner", 2) as advance:
        advance(1)
    shown = capsys.readouterr().err
    assert "Outer" in shown
    assert "Inner" not in shown


@pytest.mark.parametrize(("policy", "is_set"), [("", True), ("ACTIVE", False)])
def test_importing_despur_shortens_spinning_unless_the_user_chose(policy, is_set, monkeypatch):
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    if policy:
        monkeypatch.setenv("OMP_WAIT_POLICY", policy)
    script = "import despur, os; print('GOMP_SPINCOUNT' in os.environ)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(is_set)


def test_sas_train_starts_without_the_statistics_libraries():
    script = "import despur.compat.coop.train, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "torch" in loaded and not {"sklearn.tree", "scipy.stats", "scipy.ndimage"} & set(loaded)
