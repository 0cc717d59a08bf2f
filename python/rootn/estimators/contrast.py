"""`rn.Contrast`: the contrast as users pass it to an estimator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rootn.arrays import Floats
from rootn.core.callable_contrast import CallableContrast
from rootn.core.contrast import ContrastFunction
from rootn.errors import ModelError
from rootn.immutable import Immutable
from rootn.results.fit import Fit, FitFactory


class Contrast[FitT: Fit = Fit](Immutable):
    """H(θ): a log-likelihood or quasi-log-likelihood of given data, to be maximised.

    Create one with `model.contrast(data)` or `Contrast.from_function`, and fit it with an
    estimator's `fit`.
    """

    # Estimators receive only `function`. `create_fit` presents their estimate.
    def __init__(self, function: ContrastFunction, create_fit: FitFactory[FitT]) -> None:
        self._function, self._create_fit = function, create_fit

    @staticmethod
    def from_function(
        f: Callable[[Floats], Any],
        parameters: Sequence[str],
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        blocks: Sequence[Sequence[str]] | None = None,
        *,
        gradient: Callable[[Floats], Any] | None = None,
        hessian: Callable[[Floats], Any] | None = None,
        quasi: bool = False,
    ) -> Contrast:
        """Create a contrast from a Python function.

        Parameters
        ----------
        f : callable
            Takes the parameters as an array, and returns H or its terms, one per observation.
            Sandwich errors need the terms. It is called only within the bounds.
        parameters : sequence of str
            The parameters' names.
        bounds : mapping, optional
            ``(lower, upper)`` by parameter name, with None for no bound.
        blocks : sequence of sequence of str, optional
            A partition of the parameters, for the adaptive estimators.
        gradient : callable, optional
            Takes the parameters, and returns the gradient of H, of shape (p,), or those of its
            terms, of shape (terms, p). By default it is numerical. Each fit compares it with `f`.
        hessian : callable, optional
            Likewise the second derivatives, (p, p) or (terms, p, p). It needs `gradient`.
        quasi : bool
            Whether H is a quasi-likelihood, which makes sandwich errors the default.

        Returns
        -------
        Contrast
            The contrast, for an estimator's `fit`.

        Raises
        ------
        ModelError
            If the names, bounds or blocks are invalid, or `f` does not return real numbers.

        Examples
        --------
        >>> y = np.array([1.0, 2.0, 6.0])
        >>> H = rn.Contrast.from_function(lambda p: -((y - p[0]) ** 2) / 2, ["mean"])
        >>> round(rn.MLE().fit(H).params["mean"].item(), 6)
        3.0
        """
        return Contrast(
            CallableContrast(f, parameters, bounds, blocks, quasi, gradient, hessian), Fit
        )

    @property
    def parameters(self) -> list[str]:
        """The names of the free parameters."""
        return list(self._function.space.names)

    @property
    def nobs(self) -> float | None:
        """The number of observations; None for a function that returns only their sum."""
        return self._function.nobs

    def value(self, params: Any) -> Any:
        """Evaluate H.

        Parameters
        ----------
        params : mapping or array_like
            One point, or k points as the rows of a table.

        Returns
        -------
        float or ndarray
            H at the point, or at each of them.
        """
        return self._function.compute_value(self._function.space.read_values(params))

    def gradient(self, params: Any) -> Floats:
        """Evaluate the gradient of H.

        Parameters
        ----------
        params : mapping or array_like
            One point.

        Returns
        -------
        ndarray, shape (p,)
            The derivatives, in the order of `parameters`.
        """
        return self._function.kernel.gradient(self._read_point(params))

    def hessian(self, params: Any) -> Floats:
        """Evaluate the second derivatives of H.

        Parameters
        ----------
        params : mapping or array_like
            One point.

        Returns
        -------
        ndarray, shape (p, p)
            The Hessian matrix, in the order of `parameters`.
        """
        return self._function.kernel.derivatives(self._read_point(params))[2]

    def scores(self, params: Any) -> Floats:
        """Evaluate the gradient of each term of H.

        Parameters
        ----------
        params : mapping or array_like
            One point.

        Returns
        -------
        ndarray, shape (terms, p)
            One row per term.

        Raises
        ------
        ModelError
            If H comes from a function that returns only the sum of the terms.
        """
        self._function.require_scores()
        return self._function.kernel.scores(self._read_point(params))

    def _read_point(self, params: Any) -> Floats:
        theta = self._function.space.read_values(params)
        if theta.ndim != 1:
            raise ModelError(f"params has {len(theta)} rows, but derivatives take one point.")
        return theta

    def __repr__(self) -> str:
        return f"<contrast of {', '.join(self.parameters)}>"
