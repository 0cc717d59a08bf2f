"""Distributions, for independent samples, hidden Markov models, empirical Bayes and jumps."""

from rootn.distributions.base import Distribution
from rootn.distributions.bounded import Beta, VonMises
from rootn.distributions.categories import Categorical, Multinomial
from rootn.distributions.counts import Binomial, Geometric, NegativeBinomial, Poisson
from rootn.distributions.density import Density
from rootn.distributions.extremes import GEV, GeneralizedPareto
from rootn.distributions.mixture import Mixture, ZeroInflated
from rootn.distributions.multivariate import MultivariateNormal
from rootn.distributions.multivariate_t import MultivariateStudentT
from rootn.distributions.positive import (
    Exponential,
    Gamma,
    InverseGaussian,
    LogLogistic,
    LogNormal,
    Lomax,
    Weibull,
)
from rootn.distributions.product import Product
from rootn.distributions.real import Gumbel, Logistic, Normal, StudentT

__all__ = [
    "GEV",
    "Beta",
    "Binomial",
    "Categorical",
    "Density",
    "Distribution",
    "Exponential",
    "Gamma",
    "GeneralizedPareto",
    "Geometric",
    "Gumbel",
    "InverseGaussian",
    "LogLogistic",
    "LogNormal",
    "Logistic",
    "Lomax",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Product",
    "StudentT",
    "VonMises",
    "Weibull",
    "ZeroInflated",
]
