"""Upgrades the fields of saved objects from earlier format versions.

To add or change a stored field, add a function to `MIGRATIONS[FORMAT_VERSION - 1]`. If that
format version has been released, increase `FORMAT_VERSION` first.
"""

from collections.abc import Callable
from typing import Any

type Fields = dict[str, Any]

FORMAT_VERSION = 2


def _add_fields(**values: Any) -> Callable[[Fields], Fields]:
    return lambda fields: fields | values


def _add_estimator_kind(fields: Fields) -> Fields:
    """Version 1 identifies the estimator only by the text of `method`."""
    kind_by_method = {
        "maximum likelihood": "mle",
        "maximum quasi-likelihood": "mle",
        "adaptive maximum likelihood": "adaptive",
        "Bayes": "bayes",
        "adaptive Bayes": "bayes",
    }
    is_resampled = fields["cov_type"] in ("bootstrap", "jackknife")
    kind = "resampling" if is_resampled else kind_by_method.get(fields["method"], "other")
    return fields | {"kind": kind}


def _drop_covariates(fields: Fields) -> Fields:
    """In version 1, `LevyOU` accepts covariates and ignores them."""
    return {name: value for name, value in fields.items() if name != "covariates"}


# MIGRATIONS[version][tag] converts decoded fields from that version to the next.
MIGRATIONS: dict[int, dict[str, Callable[[Fields], Fields]]] = {
    1: {
        "inference.ParameterSpace": _add_fields(limit_names=(), simplices=()),
        "hmm.NestedSpace": _add_fields(limit_names=(), simplices=()),
        "empirical_bayes.Learned": _add_fields(predictive_prior=None),
        "iid.Debiasing": _add_fields(corrects_functions=True, is_penalized=False),
        "inference.Estimate": _add_estimator_kind,
        "posterior.BayesExtra": _add_fields(normal_limit=None),
        "sde.LevyOU": _drop_covariates,
        "sde.JumpDiffusion": _add_fields(scheme="euler"),
    },
}


def migrate_fields(tag: str, fields: Fields, version: int) -> Fields:
    """Convert the fields of one object from `version` to `FORMAT_VERSION`."""
    for step in range(version, FORMAT_VERSION):
        if migrate := MIGRATIONS[step].get(tag):
            fields = migrate(fields)
    return fields
