"""Second-order risk: the n⁻² term in which two estimators' mean squared errors differ."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace, reject_unknown_names
from rootn.data.containers import is_pandas
from rootn.data.conversion import as_numbers
from rootn.errors import ModelError
from rootn.models.iid.correction import compute_shift
from rootn.models.iid.expansion import Expansion, ExpansionError
from rootn.models.iid.integrated import validate_single_name
from rootn.results.plotting import add_legend, create_figure, escape_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The sixth-order central difference for the Jacobian of d.
OFFSETS = np.array([-3, -2, -1, 1, 2, 3])
STENCIL = np.array([-1, 9, -45, 45, -9, 1]) / 60
RELATIVE_STEP = 0.005  # of a standard deviation, or of the distance to a bound if that is less


def read_weight(space: ParameterSpace, parameter: str | None, weight: Any) -> Floats:
    """Return the matrix W of the loss (θ̂ − θ)' W (θ̂ − θ)."""
    p = len(space)
    if parameter is None and weight is None and p == 1:
        return np.ones((1, 1))
    if (parameter is None) == (weight is None):
        raise ModelError("Give either parameter=, as a name, or weight=, as a matrix.")
    if weight is None:
        name = validate_single_name("parameter", parameter)
        reject_unknown_names("parameter", [name], space.names)
        return np.diag(space.get_mask([name]).astype(float))
    names = list(space.names)
    if is_pandas(weight, "DataFrame") and set(weight.columns) == set(names) == set(weight.index):
        weight = weight.loc[names, names]
    matrix = as_numbers(weight, "weight")
    if matrix.shape != (p, p) or not np.isfinite(matrix).all():
        raise ModelError(f"weight has shape {matrix.shape}, but must be {p} × {p} finite numbers.")
    return (matrix + matrix.T) / 2


def compute_excess_risk(
    expansion: Expansion, estimator: Any, thetas: Floats, weight: Floats
) -> Floats:
    """Compute d'Wd + 2 b'Wd + 2 tr(W J V), the excess over the MLE's risk; J is d's Jacobian."""
    space, (k, p) = expansion.space, thetas.shape
    expectations = expansion.evaluate(thetas)
    bound_distance = np.minimum(thetas - space.lower, space.upper - thetas)
    bound_distance = np.minimum(bound_distance, np.where(space.is_scale, np.abs(thetas), np.inf))
    steps = RELATIVE_STEP * np.minimum(
        np.diagonal(expectations.information, axis1=1, axis2=2) ** -0.5, bound_distance
    )
    stencil_points = (
        thetas[:, None, None] + steps[..., None, None] * OFFSETS[:, None] * np.eye(p)[:, None]
    )
    shifts = compute_shift(estimator, expansion, np.vstack([thetas, stencil_points.reshape(-1, p)]))
    d, stencil_shifts = shifts[:k], shifts[k:].reshape(stencil_points.shape)
    jacobian = np.einsum("kjsi,s,kj->kij", stencil_shifts, STENCIL, 1 / steps)
    trace = np.einsum("ai,kij,kja->k", weight, jacobian, expectations.inverse_information)
    return np.einsum("ki,ij,kj->k", d + 2 * expectations.bias, weight, d) + 2 * trace


def compute_risk_difference(
    expansion: Expansion, estimators: tuple[Any, Any], theta: Floats, weight: Floats
) -> float:
    expansion.evaluate_or_raise(theta)
    first, second = (
        compute_excess_risk(expansion, estimator, theta[None], weight)[0]
        for estimator in estimators
    )
    if not np.isfinite(first - second):
        raise ExpansionError(
            f"{expansion.space.format_point(theta)} is too close to the boundary of the region "
            "with an expansion for numerical differentiation. Use rn.study to compare estimators "
            "there."
        )
    return float(first - second)


def plot_risks(
    expansion: Expansion, estimators: Mapping[str, Any], thetas: Floats, j: int, weight: Floats
) -> "Figure":
    """Plot each excess risk divided by the first-order risk, against parameter `j`."""
    figure, values = create_figure(6.4, 4), thetas[:, j]
    axes = figure.subplots()
    first_order = np.einsum("ij,kji->k", weight, expansion.evaluate(thetas).inverse_information)
    for label, estimator in estimators.items():
        risk = compute_excess_risk(expansion, estimator, thetas, weight)
        axes.plot(values, risk / first_order, label=escape_text(label))
    axes.axhline(0, color="0.3", linewidth=0.8, label="MLE")
    axes.set(
        xlabel=escape_text(expansion.space.names[j]),
        ylabel="n × relative change in mean squared error",
        title="Second-order risk against the MLE (lower is better)",
        xscale="log" if 0 < 20 * values.min() < values.max() else "linear",
    )
    add_legend(figure)
    return figure
