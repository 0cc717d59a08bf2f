"""Summaries of replications, each with its Monte Carlo error (the names that end in `_se`)."""

import math

import numpy as np

from rootn.arrays import Floats


def summarize_mean(name: str, sample: Floats) -> dict[str, float]:
    count = len(sample)
    return {
        name: float(sample.mean()) if count else math.nan,
        f"{name}_se": float(sample.std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan,
    }


def summarize_proportion(name: str, events: np.ndarray) -> dict[str, float]:
    proportion = float(events.mean()) if len(events) else math.nan
    return {
        name: proportion,
        f"{name}_se": math.sqrt(proportion * (1 - proportion) / max(len(events), 1)),
    }


def summarize_rms(name: str, sample: Floats) -> dict[str, float]:
    square, error = summarize_mean(name, sample**2).values()
    root = math.sqrt(square)
    return {name: root, f"{name}_se": error / (2 * root) if root else error}


def summarize_accuracy(values: Floats, truth: float) -> dict[str, float]:
    """Summarise one parameter's (replications, 4) values. A missing interval does not cover."""
    has_estimate = np.isfinite(values[:, 0])
    estimate, se, lower, upper = values[has_estimate].T
    has_intervals = not (np.isnan(lower).all() or math.isnan(truth))
    is_covered = ((lower <= truth) & (truth <= upper)) if has_intervals else np.empty(0)
    mean_estimate, error = summarize_mean("mean", estimate).values()
    return {
        "truth": truth,
        "mean": mean_estimate,
        **summarize_mean("bias", estimate - truth),
        **summarize_rms("rmse", estimate - truth),
        "sd": error * math.sqrt(len(estimate)),
        "average_se": summarize_mean("se", se[np.isfinite(se)])["se"],
        **summarize_proportion("coverage", is_covered),
        **summarize_proportion("failed", ~has_estimate),
    }


def studentize_errors(values: Floats, truth: float) -> Floats:
    """Return (estimate − truth) / se, for the replications in which it is finite."""
    usable_rows = values[(values[:, 1] > 0) & np.isfinite(values[:, 0] - truth)]
    return (usable_rows[:, 0] - truth) / usable_rows[:, 1]


def summarize_normality(errors: Floats) -> dict[str, float]:
    """Return the first four moments, and the Kolmogorov–Smirnov distance from N(0, 1)."""
    from scipy.stats import ks_1samp, norm

    moments = {
        k: v for j in range(1, 5) for k, v in summarize_mean(f"moment{j}", errors**j).items()
    }
    distance, p = ks_1samp(errors, norm.cdf)[:2] if len(errors) else (math.nan, math.nan)
    return moments | {"ks": float(distance), "ks_pvalue": float(p)}


def estimate_convergence_rate(sizes: Floats, rmse: Floats, rmse_se: Floats) -> dict[str, float]:
    """Estimate the r in rmse ∝ n⁻ʳ, by least squares on the logarithms."""
    is_usable = rmse > 0
    if is_usable.sum() < 2:
        return {"rate": math.nan, "rate_se": math.nan}
    x = np.log(sizes[is_usable]) - np.log(sizes[is_usable]).mean()
    weights = x / (x @ x)
    return {
        "rate": float(-weights @ np.log(rmse[is_usable])),
        "rate_se": float(np.linalg.norm(weights * rmse_se[is_usable] / rmse[is_usable])),
    }


def summarize_gap(first: Floats, second: Floats, truth: float) -> dict[str, float]:
    """Return the RMS of first − second, and its ratio to the RMSE of `second`."""
    squares = np.array([first - second, second - truth]) ** 2
    gap_mse, second_mse = (summarize_mean("", row)[""] for row in squares)
    scaled, error = (math.sqrt(gap_mse / second_mse), 0.0) if second_mse else (math.nan, math.nan)
    if gap_mse and second_mse:  # the delta method, for the root of a ratio of means
        influences = squares[0] / gap_mse - squares[1] / second_mse
        error = scaled / 2 * summarize_mean("ratio", influences)["ratio_se"]
    return summarize_rms("gap", first - second) | {"scaled": scaled, "scaled_se": error}
