"""Simulates four limit theorems. An optional argument multiplies the number of replications."""

import sys

import numpy as np
from matplotlib import pyplot

import rootn as rn

REPLICATION_FACTOR = int(sys.argv[1]) if len(sys.argv) > 1 else 1
figure, panels = pyplot.subplots(2, 2, figsize=(10, 7.5), layout="constrained")
(rate_axes, loss_axes), (moment_axes, hmm_axes) = panels

# With h = n^(-2/3), the diffusion is estimated at the rate √n, and the drift at √(nh) = n^(1/6).
model = rn.Diffusion("-b*x", "s", "euler", bounds={"b": (0, 20), "s": (0.1, 5)})
design = {"dt": lambda n: n ** (-2 / 3), "x0": 0, "seed": 1}
result = rn.study(
    model, {"b": 2, "s": 1}, rn.MLE(), [250, 1000, 4000, 16000], 250 * REPLICATION_FACTOR, **design
)
print("Rates, in theory 1/6 for b and 1/2 for s", result.rates().round(3), sep="\n")
for name, information, power in [("b", 1 / 4, 1 / 6), ("s", 2, 1 / 2)]:
    rmse = result.summary().xs(("mle", name), level=[1, 2])["rmse"]
    (points,) = rate_axes.loglog(rmse, "o", label=name)
    rate_axes.loglog(rmse.index, rmse.index**-power / information**0.5, color=points.get_color())
rate_axes.set(title="Two rates, and their limits (lines)", xlabel="n", ylabel="RMSE")

# Bayes-type estimators approach the MLE faster than it approaches the truth, whatever the loss.
bayes = {
    "quadratic": rn.AdaptiveBayes(rn.loss.Quadratic()),
    "absolute": rn.AdaptiveBayes(rn.loss.Absolute()),
    "zero-one": rn.AdaptiveBayes(rn.loss.ZeroOne(1)),
    "fourth power": rn.AdaptiveBayes(rn.loss.Power(4)),
}
estimators = {"mle": rn.MLE(), **bayes}
result = rn.study(
    model,
    {"b": 0.5, "s": 1},
    estimators,
    [16, 128, 1024],
    150 * REPLICATION_FACTOR,
    interval="wald",
    **design,
)
print("\nThe distance from the MLE of s, over its RMSE")
for name in bayes:
    gap = result.gap(name, "mle").xs("s", level="parameter")["scaled"]
    print(f"{name:>12}", gap.round(3).to_dict())
    loss_axes.loglog(gap, "o-", label=name)
loss_axes.set(
    title="Bayes under four losses, against the MLE of s", xlabel="n", ylabel="gap / RMSE"
)

# √(2n) (ŝ − s) converges to N(0, 1) in distribution, and in its moments too.
print("\nMoments of the Bayes estimator's error, over those of the limit")
rows = result.estimates.query("estimator == 'quadratic' and parameter == 's'")
errors = np.sqrt(2 * rows["n"]) * (rows["estimate"] - 1)
for order, limit in [(1, (2 / np.pi) ** 0.5), (2, 1), (4, 3)]:
    ratios = (errors.abs() ** order / limit).groupby(rows["n"])
    print(f"{order:>12}", ratios.mean().round(2).to_dict(), "±", ratios.sem().round(2).tolist())
    moment_axes.errorbar(
        ratios.mean().index, ratios.mean(), 2 * ratios.sem(), fmt="o-", label=f"k = {order}"
    )
moment_axes.axhline(1, color="0.3", linewidth=0.8)
moment_axes.set(title="Moments of the Bayes estimator", xlabel="n", xscale="log")
moment_axes.set(ylabel="E|√(2n) (ŝ − s)|ᵏ over its limit")

# A chain that always begins in state 1 is fitted as if it almost surely began in state 0.
states = [rn.dist.Normal("-m", 1), rn.dist.Normal("m", 1)]
transition = [["1 - p", "p"], ["2*p", "1 - 2*p"]]
true_model, misspecified_model = (
    rn.HMM(states, initial=p, transition=transition) for p in ([0, 1], [0.999, 0.001])
)


def simulate_misspecified_contrast(truth, n, seed):
    return misspecified_model.contrast(true_model.simulate(truth, n, seed))


truth = {"m": 1, "p": 0.1}
result = rn.study(
    simulate_misspecified_contrast,
    truth,
    rn.MLE(start=truth),
    [50, 2000],
    300 * REPLICATION_FACTOR,
    seed=1,
)
table = result.normality()[["moment1", "moment2", "ks"]].join(result.summary()["coverage"])
print("\nAn HMM's studentised errors, from a wrong initial distribution", table.round(3), sep="\n")
grid = np.linspace(-4, 4, 33)
for n, rows in result.estimates.query("parameter == 'p'").groupby("n"):
    errors = ((rows["estimate"] - truth["p"]) / rows["se"]).dropna()
    hmm_axes.hist(errors, grid, density=True, histtype="step", label=f"n = {n}")
hmm_axes.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color="0.3", linewidth=0.8)
hmm_axes.set(title="An HMM from a wrong initial distribution", xlabel="(p̂ − p) / se")

for axes in panels.flat:
    axes.legend()
figure.savefig("asymptotic_theory.png", dpi=80)
