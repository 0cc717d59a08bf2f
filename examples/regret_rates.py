"""How fast each empirical Bayes rule's regret decreases with the number of past units.

Regret is computed exactly for each fitted rule, so only the past units are simulated.
`python regret_rates.py 100` uses 100 samples at each size; the default is a quick 8.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import rootn as rn

SAMPLE_COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 8
SIZES = [200, 2000, 20_000]

normal = rn.EmpiricalBayes(rn.dist.Normal(sd=1))
exponential = rn.EmpiricalBayes(rn.dist.Exponential())
CASES = {
    "normal mean, normal prior": (normal, stats.norm(), 0.5),
    "normal mean, t(2) prior": (normal, stats.t(2), 0.5),
    "exponential rate, gamma prior": (exponential, stats.gamma(3, scale=0.5), 1),
    "exponential rate, Lomax(2) prior": (exponential, stats.lomax(2), 0.5),
}
ESTIMATORS = {
    **{f"kernel, order {r}": rn.JohnsVanRyzin(order=r, monotone=False) for r in (2, 4, 6)},
    "monotone kernel": rn.JohnsVanRyzin(),
    "NPMLE": rn.NPMLE(),
    "smooth NPMLE": rn.SmoothNPMLE(),
    "conjugate": rn.Conjugate(),
}


def compute_mean_regret(model, prior, threshold, estimator, n):
    fits = (model.fit(model.simulate(prior, n, seed), estimator) for seed in range(SAMPLE_COUNT))
    return np.mean([model.regret(fit.rule(threshold), prior) for fit in fits])


figure, panels = plt.subplots(2, 2, figsize=(10, 8), layout="constrained")
for axes, (case, setting) in zip(panels.flat, CASES.items(), strict=True):
    print(f"{case}: mean regret at n = {SIZES}, and β in n^−β")
    for name, estimator in ESTIMATORS.items():
        regrets = [compute_mean_regret(*setting, estimator, n) for n in SIZES]
        exponent = -np.polyfit(np.log(SIZES), np.log(regrets), 1)[0]
        print(f"  {name:16}", *(f"{regret:.1e}" for regret in regrets), f"{exponent:5.2f}")
        axes.loglog(SIZES, regrets, "o-", label=f"{name}: β = {exponent:.2f}")
    axes.set(title=case, xlabel="past units", ylabel="mean regret")
    axes.legend(fontsize="small")
figure.savefig("regret_rates.png")
