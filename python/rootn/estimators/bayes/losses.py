"""The losses w(u), where u is the estimate minus the parameter, divided by the scale."""

import re
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from rootn.errors import ModelError
from rootn.estimators.bayes.conditions import LossReport, check_conditions
from rootn.estimators.bayes.probes import MAX_DIMENSION, RADIUS, evaluate_loss, get_components
from rootn.formula import Expr, add, call, less, parse
from rootn.serialization import Configurable, register
from rootn.validation import validate_float, validate_integer

MAX_RADIUS = 1e12  # a jump is found only within the radii that `probes.py` tests


class Loss(Configurable, ABC):
    """A function w(u) ≥ 0 of the scaled error u = A⁻¹(estimate − parameter)."""

    @abstractmethod
    def expr(self, dim: int) -> Expr:
        """Build the expression graph of w. Each loss implements this; call the loss to evaluate it.

        Parameters
        ----------
        dim : int
            The number of components of u.

        Returns
        -------
        Expr
            w in terms of r = |u| and the components u1, u2, ...
        """

    def check(self, dim: int) -> LossReport:
        """Test the conditions under which the estimator is asymptotically equivalent to the MLE.

        Parameters
        ----------
        dim : int
            The number of parameters that the loss applies to.

        Returns
        -------
        LossReport
            True if no condition failed. Its `violations` has a counter-example for each failure.

        Raises
        ------
        ModelError
            If `dim` is not from 1 to 64, or the loss uses more than `dim` components.

        Examples
        --------
        >>> list(rn.loss.Quantile(0.9).check(1).violations)
        ['symmetric']
        """
        dim = validate_integer("dim", dim, maximum=MAX_DIMENSION)
        return check_conditions(self.expr(dim), dim)

    def __call__(self, u: Any) -> Any:
        """Evaluate the loss.

        Parameters
        ----------
        u : float or array_like
            One scaled error, or several with their components along the last axis.

        Returns
        -------
        float or ndarray
            w(u) for each error.
        """
        errors = np.array(u, dtype=float, ndmin=1)
        return evaluate_loss(self.expr(errors.shape[-1]), errors)[()]


@register("posterior.Quadratic")
class Quadratic(Loss):
    """|u|², which gives the posterior mean."""

    def __init__(self) -> None:
        super().__init__()

    def expr(self, dim: int) -> Expr:
        return RADIUS**2


@register("posterior.Absolute")
class Absolute(Loss):
    """Σ |uⱼ|, which gives the marginal medians."""

    def __init__(self) -> None:
        super().__init__()

    def expr(self, dim: int) -> Expr:
        return add(call("abs", u) for u in get_components(dim))


@register("posterior.Power", "p")
class Power(Loss):
    """|u|ᵖ in the Euclidean norm.

    Parameters
    ----------
    p : float
        The positive exponent. 1 gives the spatial median. Below 1 the loss is not convex.
    """

    def __init__(self, p: float) -> None:
        self.p = validate_float("p", p, above=0)
        super().__init__(p=self.p)

    def expr(self, dim: int) -> Expr:
        return RADIUS**self.p


@register("posterior.ZeroOne", "radius")
class ZeroOne(Loss):
    """1 if |u| > radius, and otherwise 0. It gives the centre of the most probable ball.

    Parameters
    ----------
    radius : float
        The radius of the ball, by default in posterior standard deviations.
    """

    def __init__(self, radius: float = 1.0) -> None:
        self.radius = validate_float("radius", radius, 1 / MAX_RADIUS, MAX_RADIUS)
        super().__init__(radius=self.radius)

    def expr(self, dim: int) -> Expr:
        return less(self.radius, RADIUS)


@register("posterior.Huber", "delta")
class Huber(Loss):
    """|u|²/2 near 0, and linear in |u| further away.

    Parameters
    ----------
    delta : float
        The positive value of |u| at which the loss becomes linear.
    """

    def __init__(self, delta: float = 1.0) -> None:
        self.delta = validate_float("delta", delta, above=0)
        super().__init__(delta=self.delta)

    def expr(self, dim: int) -> Expr:
        clipped_radius = call("min", RADIUS, self.delta)
        return clipped_radius * (RADIUS - clipped_radius / 2)


@register("posterior.Quantile", "q")
class Quantile(Loss):
    """The check loss, summed over the components. It gives the marginal quantiles.

    Parameters
    ----------
    q : float
        The level of the quantiles, between 0 and 1.
    """

    def __init__(self, q: float) -> None:
        self.q = validate_float("q", q, above=0, below=1)
        super().__init__(q=self.q)

    def expr(self, dim: int) -> Expr:
        return add(call("max", (1 - self.q) * u, -self.q * u) for u in get_components(dim))


@register("posterior.Formula", "text")
class Formula(Loss):
    """A loss that is given as a formula. It may have kinks and jumps.

    Parameters
    ----------
    text : str
        A formula in r = |u| and the components u1, u2, ... of the scaled error.

    Raises
    ------
    ModelError
        If the formula cannot be parsed, or uses another name.

    Examples
    --------
    >>> float(rn.loss.Formula("1 - exp(-r**2)")([0.6, 0.8]))
    0.632
    """

    def __init__(self, text: str) -> None:
        formula = parse(text)
        for name in formula.names:
            if not re.fullmatch(r"r|u[1-9][0-9]{0,2}", name):
                raise ModelError(
                    f"The loss {text!r} uses {name!r}, but may use only r = |u| and the "
                    "components u1, u2, ..."
                )
        self.text, self._formula = text, formula
        super().__init__(text=text)

    def expr(self, dim: int) -> Expr:
        for name in self._formula.names:
            if name != "r" and int(name[1:]) > dim:
                raise ModelError(
                    f"The loss {self.text!r} uses {name}, but its block has {dim} parameter(s)."
                )
        return self._formula.expr
