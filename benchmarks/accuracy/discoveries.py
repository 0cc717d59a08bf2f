"""The false sign rate and the number of discoveries at a nominal 5%, beside R's ashr.

`python -m benchmarks.accuracy.discoveries [replications] [replications for ashr]`
The columns for ashr need `Rscript` on the path, with that package.
"""

import shutil
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

import rootn as rn

MODEL = rn.EmpiricalBayes(rn.dist.Normal(sd="se"), covariates=["se"])
UNIT_COUNT = 2000
NULL_FRACTIONS = 0.5, 0.8, 0.95
EFFECTS = {
    "N(0, 3²)": lambda rng, n: rng.normal(0, 3, n),
    "1.5 t₃": lambda rng, n: 1.5 * rng.standard_t(3, n),
    "N(3, 1)": lambda rng, n: rng.normal(3, 1, n),
}


def simulate_units(draw_effects, null_fraction, seed, n=UNIT_COUNT):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.5, 1.5, n)
    effects = np.where(rng.random(n) < null_fraction, 0, draw_effects(rng, n))
    return rng.normal(effects, se), se, effects


def select_with_rootn(x, se):
    table = MODEL.fit(x, covariates={"se": se}).discoveries(fdr=0.05)
    return (table["sign"] * table["selected"]).to_numpy()


def select_with_ashr(datasets):
    """Take (k, 2, n) estimates and errors, and return the (k, n) signs, with 0 if not selected."""
    script = Path(__file__).parents[1] / "peers/ashr.R"
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input"), Path(directory, "output")
        datasets.tofile(input_path)
        command = ["Rscript", script, input_path, output_path, str(datasets.shape[2])]
        subprocess.run(command, check=True)
        return np.fromfile(output_path).reshape(len(datasets), -1)


def format_false_sign_rate(signs, effects):
    errors = (signs != 0) & (signs != np.sign(effects))
    rates = errors.sum(axis=1) / np.maximum(np.count_nonzero(signs, axis=1), 1)
    return f"{rates.mean():.1%} ± {rates.std() / len(rates) ** 0.5:.1%}"


def main(replications=200, ashr_replications=10):
    print("| effects | nulls | false signs | discoveries | ashr: false signs | rootn ÷ ashr |")
    print("|---|---|---|---|---|---|")
    for (name, draw_effects), null_fraction in product(EFFECTS.items(), NULL_FRACTIONS):
        data = np.array(
            [simulate_units(draw_effects, null_fraction, k) for k in range(replications)]
        )
        signs = np.array([select_with_rootn(x, se) for x, se, _ in data])
        cells = [format_false_sign_rate(signs, data[:, 2]), f"{np.abs(signs).sum(1).mean():.0f}"]
        if shutil.which("Rscript"):
            peer = select_with_ashr(data[:ashr_replications, :2])
            ratio = np.abs(signs[: len(peer)]).sum() / np.abs(peer).sum()
            cells += [format_false_sign_rate(peer, data[: len(peer), 2]), f"{ratio:.2f}"]
        print(f"| {name} | {null_fraction:.0%} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    rn.set_threads(1)
    main(*map(int, sys.argv[1:]))
