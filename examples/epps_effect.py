"""The correlation of two series with their own ticks: on a grid, by Hayashi–Yoshida, and fitted."""

import numpy as np
import pandas as pd

import rootn as rn

CORRELATION = 0.8
model = rn.Nonsynchronous(state=["x", "y"], diffusion=[["s1", 0], ["c", "s2"]])
truth = np.tile([1, CORRELATION, np.sqrt(1 - CORRELATION**2)], (200, 1))
days = model.simulate(truth, [2000, 500], seed=1)
fits, grid = model.fit_many(days), np.linspace(0, 1, 391)

estimates = pd.DataFrame(
    {
        "one-minute grid": [
            np.corrcoef([np.diff(s.asof(grid)) for s in day])[0, 1] for day in days
        ],
        "Hayashi–Yoshida": [fits[k].hayashi_yoshida(correlation=True).loc["x", "y"] for k in fits],
        "quasi-likelihood": fits.derive("c / sqrt(c**2 + s2**2)").value,
    }
)
print((estimates - CORRELATION).agg(["mean", "std"]).T.set_axis(["bias", "sd"], axis=1).round(4))
fits[0].plot().savefig("epps_effect.png")
