"""The default scheme of a diffusion, against `scheme="euler"` and pymle's Euler fit."""

from collections.abc import Iterator
from functools import partial

from benchmarks.peers.euler import CASES
from benchmarks.suites.diffusions import CKLS, SquareRootModel, fit_with_pymle
from benchmarks.timing import Row, compare_speed

import rootn as rn

COARSE_STEP = 0.25  # of the relaxation time
FINE_STEP_SCALE = 0.05  # over √n, at which Euler's bias is about 0.04 standard errors


def generate_rows() -> Iterator[Row]:
    for n in (5000, 10**5):  # 300 rows overstate the reversion, so Euler's scheme is seldom kept
        fine_step = FINE_STEP_SCALE / n**0.5
        yield compare_with_euler("CKLS", rn.Diffusion.ckls(), [1, -1, 0.3, 0.7], n, fine_step, 0.5)
    for n in (300, 10**5):
        yield compare_with_euler("OU", rn.Diffusion.ou(), [1, 1, 0.3], n, COARSE_STEP, 1)
        for name, peer in (("CKLS", CKLS), ("sqrt(t1 + t2 x²)", SquareRootModel)):
            case = CASES[name]
            path = case.model.simulate(case.truth, n, 0, dt=COARSE_STEP, x0=case.x0)
            fit_with_rootn = partial(case.model.replace(scheme="auto").fit, path, dt=COARSE_STEP)
            yield compare_speed(
                f"{name}: {fit_with_rootn().scheme} fit, n = {n:,}",
                fit_with_rootn,
                {"pymle, Euler": partial(fit_with_pymle, case, peer, path, COARSE_STEP)},
                5 if n == 300 else 25,
            )


def compare_with_euler(name, model, truth, n, dt, target) -> Row:
    path = model.simulate(truth, n, 0, dt=dt, x0=1)
    auto, euler = (partial(model.replace(scheme=s).fit, path, dt=dt) for s in ("auto", "euler"))
    task = f"{name}: {auto().scheme} fit by default, n = {n:,}"
    return compare_speed(task, auto, {'`scheme="euler"`': euler}, target)
