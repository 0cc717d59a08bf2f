"""Information criteria for fits of the same data."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.errors import DataError, EstimationError, ModelError, format_list
from rootn.results.fit import Fit
from rootn.results.fits import format_failure

if TYPE_CHECKING:
    import pandas as pd


def compare(
    fits: Mapping[Any, Any] | Sequence[Any], data: Any = None, **options: Any
) -> "pd.DataFrame":
    """Compare fits, or models, of the same data by their information criteria.

    Parameters
    ----------
    fits : mapping or sequence of Fit or Model
        The fits, or with `data` the models, by the names that label the rows.
    data : array_like, Series or DataFrame, optional
        The data to fit each model to.
    **options
        The models' data options. Each model gets those that it takes.

    Returns
    -------
    pandas.DataFrame
        One row per fit, the lowest AIC first. The columns are `loglik`, `parameters`, `aic`,
        `bic`, `delta_aic`, `delta_bic`, and the Akaike `weight`. With `data`, the column `status`
        is "ok", or the cause of a model's failure, whose row is then NaN.

    Raises
    ------
    ModelError
        If `fits` is empty, or one has no log-likelihood.
    DataError
        If the fits are of different data.

    Examples
    --------
    >>> x = [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]
    >>> models = {"gamma": rn.IID(rn.dist.Gamma()), "exponential": rn.IID(rn.dist.Exponential())}
    >>> list(rn.compare(models, x).index)
    ['exponential', 'gamma']
    """
    import pandas as pd

    if not isinstance(fits, Mapping | list | tuple) or not fits:
        raise ModelError("compare takes fits by name, such as {'cir': first, 'ckls': second}.")
    fit_by_name = dict(fits) if isinstance(fits, Mapping) else dict(enumerate(fits))
    if data is not None:
        return _compare_models(fit_by_name, data, options)
    if options:
        raise ModelError(f"{format_list(options)} must come with models and their data.")
    require_comparable(fit_by_name)
    aligned_fits = align_likelihoods(list(fit_by_name.values()), is_nested=False)
    rows = [(f.loglik, f._count_parameters(), f.aic, f.bic) for f in aligned_fits]
    table = pd.DataFrame(rows, list(fit_by_name), ["loglik", "parameters", "aic", "bic"])
    for name in ("aic", "bic"):
        table[f"delta_{name}"] = table[name] - table[name].min()
    relative_likelihood = np.exp(-table["delta_aic"] / 2)
    return table.assign(weight=relative_likelihood / relative_likelihood.sum()).sort_values(
        "aic", kind="stable"
    )


def _compare_models(
    models: Mapping[Any, Any], data: Any, options: Mapping[str, Any]
) -> "pd.DataFrame":
    for name, model in models.items():
        if not hasattr(model, "contrast"):
            raise ModelError(
                f"With data, compare takes models; {name!r} is a {type(model).__name__}."
            )
    accepted = {name: inspect.signature(model.fit).parameters for name, model in models.items()}
    if unknown := [k for k in options if not any(k in names for names in accepted.values())]:
        raise ModelError(f"No model takes the option(s) {format_list(unknown)}.")
    fits, failures = {}, {}
    for name, model in models.items():
        try:
            fits[name] = model.fit(
                data, **{k: v for k, v in options.items() if k in accepted[name]}
            )
        except (DataError, EstimationError) as error:
            failures[name] = error
    if not fits:
        raise next(iter(failures.values()))
    table = compare(fits)
    statuses = ["ok"] * len(fits) + list(map(format_failure, failures.values()))
    return table.reindex([*table.index, *failures]).assign(status=statuses)


def align_likelihoods(fits: list[Fit], is_nested: bool) -> list[Fit]:
    """Let each family bring its fits to one approximation of the likelihood."""
    for fit_type in {type(fit): None for fit in fits}:
        fits = fit_type._align_likelihoods(fits, is_nested)
    return fits


def require_comparable(fits: Mapping[Any, Any]) -> None:
    """Raise an error unless all the fits have likelihoods of the same observations.

    For a contrast from a function, only the number of terms can be compared.
    """
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise ModelError(
                f"{name!r} is a {type(fit).__name__}, not the fit of a parametric model. "
                "Give models with their data, as compare(models, data)."
            )
        if not math.isfinite(fit.loglik):
            raise ModelError(f"{name!r} has no log-likelihood to compare.")
    for key in ("nobs", "fingerprint"):
        known_values = [
            (name, v) for name, f in fits.items() if (v := getattr(f._source, key)) is not None
        ]
        for name, value in known_values[1:]:
            first_name, first_value = known_values[0]
            if value != first_value:
                difference = f"{first_value:g} and {value:g}" if key == "nobs" else "different"
                raise DataError(
                    f"{first_name!r} and {name!r} were fitted to different data (they have "
                    f"{difference} observations), so their likelihoods cannot be compared. Fit "
                    "both to the same rows, in the same units."
                )
