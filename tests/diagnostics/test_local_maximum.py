import numpy as np
import pytest

import rootn as rn
from rootn.diagnostics.local_maximum import LocalMaximum

P = [[0.8, 0.15, 0.05], [0.1, 0.8, 0.1], [0.2, 0.1, 0.7]]
HMM, GAMMA = rn.HMM(rn.dist.Normal(), 3, order_by="mean"), rn.IID(rn.dist.Gamma())


@pytest.mark.parametrize(
    ("model", "truth", "n"),
    [(HMM, {"mean": [0, 3, 6], "sd": [1, 1, 1], "P": P}, 600), (GAMMA, [2, 1], 30)],
)
def test_profile_points_equal_fits_with_a_fixed_parameter(model, truth, n):
    y = model.simulate(truth, n, seed=0)
    fit = model.fit(y)
    maximum = LocalMaximum(fit, "a test")
    for j, name in enumerate(model.parameters):
        point = maximum.compute_profile_point(j, 2)
        fixed = {name: fit.params[name] + point.wald * fit.se[name]}
        restricted = model.replace(fixed=fixed).fit(y, rn.MLE(fit.params.drop(name)))
        assert point.root == pytest.approx(np.sqrt(2 * (fit.loglik - restricted.loglik)), abs=0.01)
