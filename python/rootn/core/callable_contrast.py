"""A contrast that the user gives as a Python function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Floats
from rootn.core.contrast import Block, ContrastFunction
from rootn.core.derivative_check import validate_derivatives
from rootn.core.naming import MAX_PARAMETERS
from rootn.core.parameters import ParameterSpace
from rootn.core.specification import CallableSpecification
from rootn.errors import ModelError, format_list
from rootn.validation import validate_integer, validate_names

# Random points tried to find the function's domain. Their magnitude reaches 1e10 at the last one.
MAX_DOMAIN_TRIALS, TRIALS_PER_DECADE = 200, 20


class CallableContrast(ContrastFunction):
    """The function behind `Contrast.from_function`, which documents the arguments."""

    def __init__(
        self,
        f: Callable[[Floats], Any],
        parameters: Sequence[str],
        bounds: Any,
        blocks: Sequence[Sequence[str]] | None,
        quasi: bool,
        gradient: Callable[[Floats], Any] | None = None,
        hessian: Callable[[Floats], Any] | None = None,
    ) -> None:
        space = ParameterSpace.declare(validate_names("parameters", parameters), bounds)
        if not callable(f) or not len(space):
            raise ModelError("from_function needs a callable f and at least one parameter name.")
        validate_integer("The number of parameters", len(space), maximum=MAX_PARAMETERS)
        block_names = [validate_names("A block", block) for block in blocks or [space.names]]
        if sorted(name for block in block_names for name in block) != sorted(space.names):
            raise ModelError(f"blocks must list each of {format_list(space.names)} exactly once.")
        for name, function in ("gradient", gradient), ("hessian", hessian):
            if function is not None and not callable(function):
                raise ModelError(f"{name} is {function!r:.60}, but must be a function, like f.")
        if hessian is not None and gradient is None:
            raise ModelError("hessian= needs gradient= too.")
        self._function, self._block_names = f, block_names
        self._gradient, self._hessian = gradient, hessian
        term_count = _count_terms(f, space)
        nobs = term_count if term_count > 1 else None
        super().__init__(CallableSpecification(space), nobs, bool(quasi))

    def build_kernel(self) -> native.Contrast:
        terms = partial(_evaluate_terms, self._function)
        bounds, size = (self.space.lower, self.space.upper), len(self.space)
        numerical = native.CallableContrast(terms, None, None, None, *bounds)
        if self._gradient is None:
            return numerical
        gradient = partial(_evaluate_derivative, self._gradient, (size,))
        hessian = (
            None
            if self._hessian is None
            else partial(_evaluate_derivative, self._hessian, (size, size))
        )
        analytic = native.CallableContrast(terms, gradient, hessian, None, *bounds)
        validate = partial(validate_derivatives, analytic, numerical, self.space)
        return native.CallableContrast(terms, gradient, hessian, validate, *bounds)

    @property
    def fingerprint(self) -> None:
        return None

    @property
    def blocks(self) -> tuple[Block, ...]:
        rate = super().blocks[0].rate
        return tuple(Block(names, rate) for names in self._block_names)


def _call_function(f: Callable[[Floats], Any], theta: Floats) -> Floats:
    """Return ``f(theta)`` as a flat array of floats."""
    with np.errstate(all="ignore"):
        returned = f(theta.copy())
    result = np.asarray(returned)
    if result.dtype.kind not in "biufc" or not result.size:
        raise ModelError(f"The function returned {returned!r:.60}, but must return real numbers.")
    if result.dtype.kind == "c":  # a fractional power of a negative float
        result = np.where(result.imag == 0, result.real, np.nan)
    return result.astype(float, copy=False).ravel()


def _evaluate_terms(f: Callable[[Floats], Any], theta: Floats) -> Floats:
    """Return the terms of H, or NaN if `f` raises outside its domain, as `math.log(-1)` does."""
    try:
        return _call_function(f, theta)
    except ModelError:
        raise
    except ArithmeticError, ValueError:
        return np.array([np.nan])


def _evaluate_derivative(
    function: Callable[[Floats], Any], shape: tuple[int, ...], theta: Floats
) -> Floats:
    """Return a derivative of H. `function` gives that, or the derivative of each term."""
    try:
        with np.errstate(all="ignore"):
            returned = function(theta.copy())
    except ArithmeticError:
        return np.full(shape, np.nan)
    result = np.asarray(returned)
    if result.dtype.kind in "biuf":
        if result.shape == shape or result.size == len(theta) == 1:
            return result.astype(float, copy=False).reshape(shape)
        if result.shape[1:] == shape:
            return result.sum(axis=0, dtype=float)
    raise ModelError(
        f"{'gradient' if len(shape) == 1 else 'hessian'} returned {returned!r:.60}, of shape "
        f"{result.shape}, but must return real numbers of shape {shape}, or a row of that shape "
        "for each term."
    )


def _count_terms(f: Callable[[Floats], Any], space: ParameterSpace) -> int:
    """Count the terms that `f` returns in its domain. If `f` always raises, so does this."""
    rng = np.random.default_rng(0)
    origin = np.clip(0.0, space.lower, space.upper)
    term_count, first_error = 0, None
    for trial in range(MAX_DOMAIN_TRIALS):
        decades = trial / TRIALS_PER_DECADE
        below, above = 10 ** rng.uniform(-1 - decades, decades, (2, len(space)))
        low = np.maximum(space.lower, origin - below * (trial > 0))
        high = np.minimum(space.upper, origin + above)
        try:
            terms = _call_function(f, rng.uniform(low, high))
        except (ArithmeticError, ValueError) as error:
            first_error = first_error or error
            continue
        term_count = len(terms)
        if term_count > 1 or np.isfinite(terms[0]):
            break
    if not term_count and first_error:
        raise first_error
    return term_count
