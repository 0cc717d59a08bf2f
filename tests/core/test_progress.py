import io
import re
import time

import rootn as rn


class Terminal(io.StringIO):
    def isatty(self):
        return True


def compute_slowly(theta):
    time.sleep(0.06)  # longer than the interval at which a search polls
    return -((theta[0] - 1) ** 2)


def test_slow_fit_shows_its_elapsed_time(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    rn.IID(rn.dist.Normal()).fit([1, 2, 4])
    assert not terminal.getvalue()
    monkeypatch.setattr("rootn.core.progress.DELAY_SECONDS", 0)
    rn.MLE([1]).fit(rn.Contrast.from_function(compute_slowly, ["a"]))
    assert re.search(r"Fitting: \d+ s", terminal.getvalue())
