"""`rn.load`, and the modules that register the types which a saved fit can contain."""

import os
from importlib import import_module
from typing import Any

from rootn.serialization import read_fit_file
from rootn.serialization.registry import TYPE_BY_TAG, StoredType

# By the first part of a tag. Importing only what a file needs halves the time of a first load.
_MODULES_BY_TAG_PREFIX = {
    "inference": ["results.fit"],
    "data": ["data.times.reading", "data.design"],
    "dist": ["dist"],
    "mixed": ["models.mixed.posterior"],
    "posterior": ["estimators.bayes.result"],
    "resampling": ["estimators.resampling.bootstrap", "estimators.resampling.jackknife"],
    "sde": [
        "models.diffusion.model",
        "models.diffusion.jumps.model",
        "models.diffusion.jumps.volatility",
        "models.diffusion.levy.model",
        "models.diffusion.nonsynchronous.model",
    ],
    "hmm": [
        "models.markov.hmm.model",
        "models.markov.hmm.estimators.common",
        "models.markov.autoregression.model",
        "models.markov.events.model",
        "models.markov.panel.model",
    ],
    "state_space": ["models.state_space.model"],
    "iid": ["models.iid.peaks"],
    "empirical_bayes": [
        "models.empirical_bayes.model",
        "models.empirical_bayes.conjugate",
        "models.empirical_bayes.kernel",
    ],
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a fit that `fit.save` wrote.

    Parameters
    ----------
    path : str or os.PathLike
        A file from this or any earlier release.

    Returns
    -------
    Fit or EmpiricalBayesFit
        The fit, with its model and its estimate but without its data.

    Raises
    ------
    DataError
        If the file is damaged, is not a saved fit, or comes from a later release.
    """
    return read_fit_file(path, _find_stored_type)


def _find_stored_type(tag: str) -> StoredType | None:
    if tag not in TYPE_BY_TAG:
        for module in _MODULES_BY_TAG_PREFIX.get(tag.partition(".")[0], ()):
            import_module(f"rootn.{module}")
    return TYPE_BY_TAG.get(tag)
