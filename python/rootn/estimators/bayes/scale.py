"""The scale matrix A, which converts an estimation error to the argument u of a loss."""

from typing import Any

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.core.contrast import ContrastFunction
from rootn.errors import ModelError
from rootn.validation import validate_choice, validate_float, validate_mapping

_VALID_FORMS = 'None, "rate", a positive number for each parameter, or an invertible matrix'


def read_scale(scale: Any) -> Any:
    """Validate the option `scale`, and return a copy."""
    if scale is None or isinstance(scale, str):
        return validate_choice("scale", scale, (None, "rate"))
    if hasattr(scale, "keys") and np.ndim(scale) < 2:
        values = validate_mapping("scale", scale)
        return {name: validate_float(f"scale[{name!r}]", values[name], above=0) for name in values}
    try:
        array = np.array(scale, dtype=float)
    except TypeError, ValueError:
        array = np.array(np.nan)
    if not np.isfinite(array).all() or array.ndim > 2 or (array.ndim < 2 and (array <= 0).any()):
        raise ModelError(f"scale is {scale!r:.60}, but must be {_VALID_FORMS}.")
    return array.tolist()


def compute_block_scale(scale: Any, contrast: ContrastFunction, block: Ints) -> Floats:
    """Return A for the parameter indices in `block`. It is empty for the default scale."""
    space = contrast.space
    if scale is None:
        return np.empty((0, 0))
    if scale == "rate":
        if not all(item.rate for item in contrast.blocks):
            contrast.raise_unsupported(
                "report its sample size", "Let the function return the terms of H."
            )
        scale = {name: 1 / (item.rate or 1) for item in contrast.blocks for name in item.names}
    if np.ndim(scale) < 2:
        return np.diag(
            space.read_values([scale] * len(space) if np.isscalar(scale) else scale, "scale")[block]
        )
    matrix = np.array(scale)
    if matrix.shape != (len(space), len(space)):
        raise ModelError(f"scale has shape {matrix.shape}, but there are {len(space)} parameters.")
    block_matrix = matrix[np.ix_(block, block)]
    if np.count_nonzero(block_matrix) < np.count_nonzero(matrix[block]):
        raise ModelError("scale links parameters of different blocks; those entries must be 0.")
    row_norms = np.linalg.norm(block_matrix, axis=1, keepdims=True)
    if not row_norms.all() or np.linalg.matrix_rank(block_matrix / row_norms) < len(block):
        raise ModelError(f"scale is a singular matrix, but must be {_VALID_FORMS}.")
    return block_matrix
