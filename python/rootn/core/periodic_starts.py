"""Start values for a frequency, such as w in `sin(w*t)`, in which H has many local maxima."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Floats
from rootn.core.contrast import ContrastFunction
from rootn.core.optimize import run_search
from rootn.formula import Expr, derivative, evaluate, substitute, symbol
from rootn.formula.graph import rewrite_graph, split_scale, walk_graph

PEAK_COUNT = 4  # periodogram peaks tried per term, since the highest can be an alias or a harmonic
OVERSAMPLING = 4  # zero-padding factor, so that each peak has a frequency near its centre
MAX_BINS_PER_ROW = 16  # bounds the size of the FFT for irregular times
TIE_TOLERANCE = 1e-6  # optima whose H differs by less are aliases of each other


class PeriodicTerm(NamedTuple):
    """sin or cos of (factor × parameter ** exponent × column + phase)."""

    parameter: str
    column: str
    factor: float
    exponent: float
    score: Expr  # the derivative of a row's term in the sinusoid's value, where that is 0


@lru_cache(maxsize=128)
def find_periodic_terms(
    term: Expr, parameters: tuple[str, ...], columns: tuple[str, ...]
) -> list[PeriodicTerm]:
    """Find the sinusoids in `term` whose frequency or period is one of the `parameters`."""
    periodic_terms = []
    for node in walk_graph([term]):
        if node.op in ("sin", "cos"):
            for column in sorted(node.names.intersection(columns)):
                factor, frequency = split_scale(derivative(node.args[0], column))
                periodic_terms += [
                    PeriodicTerm(name, column, factor, exponent, _build_score(term, node))
                    for name in frequency.names.intersection(parameters)
                    for exponent in (1, -1)
                    if frequency is symbol(name) ** exponent
                ]
    return periodic_terms


def find_periodic_start(
    contrast: ContrastFunction, term: Expr, table: Mapping[str, Any]
) -> Floats | None:
    """Return the best optimum reached from periodogram peaks, or None if there is none."""
    space = contrast.space
    columns = tuple(name for name, value in table.items() if np.ndim(value))
    periodic_terms = find_periodic_terms(term, tuple(space.names), columns)
    if not periodic_terms:
        return None

    def maximize_from(start: Floats | None) -> tuple[float, Floats]:
        results = run_search(contrast.kernel, space, start)
        has_converged = results["status"][0] == "converged"
        return results["value"][0] if has_converged else -np.inf, results["theta"][0]

    best_value, best_theta = maximize_from(None)
    is_frequency = space.get_mask([periodic.parameter for periodic in periodic_terms])
    # Several terms get a second pass, in which each starts from the others' frequencies.
    for periodic in periodic_terms * min(2, len(periodic_terms)):
        j = list(space.names).index(periodic.parameter)
        lower, upper = space.lower[j], space.upper[j]
        scores = evaluate([periodic.score], {**table, **space.to_dict(best_theta)})[0]
        magnitudes = np.abs([lower, upper]).max(), np.abs(np.clip(0, lower, upper))
        limits = abs(periodic.factor) * np.maximum(magnitudes, 1e-300) ** periodic.exponent
        peaks = _find_peak_frequencies(table[periodic.column], scores, *sorted(limits))
        # Ties go to the last frequency tried, which is the lowest of several aliases.
        for frequency in sorted(peaks, reverse=True):
            magnitude = (frequency / abs(periodic.factor)) ** periodic.exponent
            start = np.where(is_frequency, best_theta, np.nan)
            start[j] = magnitude if lower <= magnitude <= upper else -magnitude
            value, theta = maximize_from(start)
            if value > best_value - TIE_TOLERANCE:
                best_value, best_theta = value, theta
    return best_theta if best_value > -np.inf else None


def _build_score(term: Expr, sinusoid: Expr) -> Expr:
    replaced = rewrite_graph(term, lambda old, new: symbol("$wave") if old is sinusoid else new)
    return substitute(derivative(replaced, "$wave"), {"$wave": 0})


def _find_peak_frequencies(x: Floats, signal: Floats, low: float, high: float) -> Floats:
    """Return the angular frequencies of the highest periodogram peaks in (`low`, `high`)."""
    spacings = np.diff(np.unique(x))
    if not len(spacings) or not np.isfinite(signal).all():
        return np.empty(0)
    bin_width = max(np.median(spacings), np.ptp(x) / (MAX_BINS_PER_ROW * len(x)))
    binned = np.bincount(np.rint((x - x.min()) / bin_width).astype(int), signal - signal.mean())
    fft_size = OVERSAMPLING << len(binned).bit_length()
    power = np.abs(np.fft.rfft(binned, fft_size))
    frequencies = 2 * np.pi * np.fft.rfftfreq(fft_size, bin_width)
    power[(frequencies <= low) | (frequencies >= high)] = 0
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    return frequencies[peaks[np.argsort(-power[peaks])[:PEAK_COUNT]]]
