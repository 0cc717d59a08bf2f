"""Schemes: each gives the distribution of one increment, from its left point and its step."""

from collections.abc import Callable

from rootn.models.diffusion.coefficients import Coefficients
from rootn.models.diffusion.schemes.density import Density
from rootn.models.diffusion.schemes.exact import build_exact_density
from rootn.models.diffusion.schemes.jumps import (
    build_filtered_density,
    build_linear_mixture_density,
    build_matched_mixture_density,
    build_mixture_density,
    build_threshold_density,
)
from rootn.models.diffusion.schemes.linear import build_shoji_density
from rootn.models.diffusion.schemes.taylor import build_euler_density, build_kessler_density

SCHEMES: dict[str, Callable[[Coefficients], Density]] = {
    "euler": build_euler_density,
    "kessler": build_kessler_density,
    "shoji": build_shoji_density,
    "exact": build_exact_density,
    "filtered": build_filtered_density,
    "threshold": build_threshold_density,
    "mixture": build_mixture_density,
    "matched mixture": build_matched_mixture_density,
    "linear mixture": build_linear_mixture_density,
}
