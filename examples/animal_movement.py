"""A hidden Markov model of resting and travelling, from step lengths and turning angles.

The six tracks are simulated, so the estimates can be compared with the truth. A higher temperature
makes an animal more likely to stop, and 3% of the positions are missing.
"""

import numpy as np
import pandas as pd

import rootn as rn

ANIMALS, HOURS = list("ABCDEF"), 500

movement = rn.dist.Product(step=rn.dist.Gamma(), angle=rn.dist.VonMises())
model = rn.HMM(movement, n_states=2, transition_covariates=["temperature"])
truth = {
    "step.shape": [1.2, 3],
    "step.scale": [0.1, 0.4],
    "angle.loc": [2.8, 0],
    "angle.concentration": [0.6, 2.5],
    "P[0,1].intercept": -2,
    "P[0,1].temperature": -0.6,
    "P[1,0].intercept": -1.5,
    "P[1,0].temperature": 0.8,
}

rng = np.random.default_rng(1)
hour = np.tile(np.arange(HOURS), len(ANIMALS))
tracks = pd.DataFrame(
    {"animal": np.repeat(ANIMALS, HOURS), "temperature": np.sin(np.pi * hour / 12)}
)
observations, states = model.simulate(
    truth, seed=rng, covariates=tracks, lengths=[HOURS] * len(ANIMALS), return_states=True
)
tracks[["step", "angle"]] = observations
tracks.loc[rng.random(len(tracks)) < 0.03, ["step", "angle"]] = np.nan

data = tracks[["step", "angle"]]
fit = model.fit(data, covariates=tracks, sequences=tracks["animal"])
print(fit)

homogeneous = rn.HMM(movement, n_states=2).fit(data, sequences=tracks["animal"])
print(
    f"\nDoes temperature matter?\n{rn.compare({'with temperature': fit, 'without': homogeneous})}"
)

dwell_times = fit.dwell_times({"temperature": [-1, 1]})
for name, hours, se in zip(["cold", "warm"], dwell_times.value, dwell_times.se, strict=True):
    print(f"A rest lasts {hours[0]:.1f} ± {se[0]:.1f} hours when it is {name}.")

print(f"{np.mean(fit.viterbi() == states):.1%} of the hours are decoded correctly.")
fit.plot().savefig("animal_movement.png")
