"""Fast, verified likelihood inference.

Each name is imported when it is first used, which keeps `import rootn` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `as` marks each name as exported, for editors
    from rootn import dist as dist
    from rootn import loss as loss
    from rootn.core.threads import set_threads as set_threads
    from rootn.diagnostics.comparison import compare as compare
    from rootn.diagnostics.hypotheses import lr_test as lr_test
    from rootn.diagnostics.hypotheses import wald_test as wald_test
    from rootn.diagnostics.report import diagnose as diagnose
    from rootn.errors import DataError as DataError
    from rootn.errors import EstimationError as EstimationError
    from rootn.errors import ModelError as ModelError
    from rootn.estimators.adaptive import AdaptiveMLE as AdaptiveMLE
    from rootn.estimators.bayes.estimators import AdaptiveBayes as AdaptiveBayes
    from rootn.estimators.bayes.estimators import Bayes as Bayes
    from rootn.estimators.contrast import Contrast as Contrast
    from rootn.estimators.mle import MLE as MLE
    from rootn.estimators.resampling.bootstrap import Bootstrap as Bootstrap
    from rootn.estimators.resampling.jackknife import Jackknife as Jackknife
    from rootn.loading import load as load
    from rootn.models.diffusion.jumps.model import JumpDiffusion as JumpDiffusion
    from rootn.models.diffusion.jumps.volatility import Volatility as Volatility
    from rootn.models.diffusion.levy.model import LevyOU as LevyOU
    from rootn.models.diffusion.model import Diffusion as Diffusion
    from rootn.models.diffusion.nonsynchronous.model import Nonsynchronous as Nonsynchronous
    from rootn.models.empirical_bayes.conjugate import Conjugate as Conjugate
    from rootn.models.empirical_bayes.estimator import KnownPrior as KnownPrior
    from rootn.models.empirical_bayes.kernel import JohnsVanRyzin as JohnsVanRyzin
    from rootn.models.empirical_bayes.model import EmpiricalBayes as EmpiricalBayes
    from rootn.models.empirical_bayes.npmle import NPMLE as NPMLE
    from rootn.models.empirical_bayes.npmle import SmoothNPMLE as SmoothNPMLE
    from rootn.models.empirical_bayes.priors import Atoms as Atoms
    from rootn.models.empirical_bayes.robbins import Robbins as Robbins
    from rootn.models.iid.admissible import Admissible as Admissible
    from rootn.models.iid.bias import BiasCorrected as BiasCorrected
    from rootn.models.iid.bias import Firth as Firth
    from rootn.models.iid.censored import Censored as Censored
    from rootn.models.iid.integrated import IntegratedMLE as IntegratedMLE
    from rootn.models.iid.model import IID as IID
    from rootn.models.iid.peaks import PeaksOverThreshold as PeaksOverThreshold
    from rootn.models.iid.spacings import MaximumSpacings as MaximumSpacings
    from rootn.models.markov.autoregression.model import SwitchingAR as SwitchingAR
    from rootn.models.markov.events.model import MMPP as MMPP
    from rootn.models.markov.hmm.estimators.least_squares import LeastSquares as LeastSquares
    from rootn.models.markov.hmm.estimators.recursive import RecursiveMLE as RecursiveMLE
    from rootn.models.markov.hmm.estimators.split import SplitData as SplitData
    from rootn.models.markov.hmm.model import HMM as HMM
    from rootn.models.markov.panel.model import MultiState as MultiState
    from rootn.models.state_space.model import StateSpace as StateSpace
    from rootn.studies.run import study as study

_NAMES_BY_MODULE = {
    "core.threads": ["set_threads"],
    "diagnostics.comparison": ["compare"],
    "diagnostics.hypotheses": ["lr_test", "wald_test"],
    "diagnostics.report": ["diagnose"],
    "errors": ["DataError", "EstimationError", "ModelError"],
    "estimators.adaptive": ["AdaptiveMLE"],
    "estimators.bayes.estimators": ["AdaptiveBayes", "Bayes"],
    "estimators.contrast": ["Contrast"],
    "estimators.mle": ["MLE"],
    "estimators.resampling.bootstrap": ["Bootstrap"],
    "estimators.resampling.jackknife": ["Jackknife"],
    "loading": ["load"],
    "models.diffusion.jumps.model": ["JumpDiffusion"],
    "models.diffusion.jumps.volatility": ["Volatility"],
    "models.diffusion.levy.model": ["LevyOU"],
    "models.diffusion.model": ["Diffusion"],
    "models.diffusion.nonsynchronous.model": ["Nonsynchronous"],
    "models.empirical_bayes.conjugate": ["Conjugate"],
    "models.empirical_bayes.estimator": ["KnownPrior"],
    "models.empirical_bayes.kernel": ["JohnsVanRyzin"],
    "models.empirical_bayes.model": ["EmpiricalBayes"],
    "models.empirical_bayes.npmle": ["NPMLE", "SmoothNPMLE"],
    "models.empirical_bayes.priors": ["Atoms"],
    "models.empirical_bayes.robbins": ["Robbins"],
    "models.iid.admissible": ["Admissible"],
    "models.iid.bias": ["BiasCorrected", "Firth"],
    "models.iid.censored": ["Censored"],
    "models.iid.integrated": ["IntegratedMLE"],
    "models.iid.model": ["IID"],
    "models.iid.peaks": ["PeaksOverThreshold"],
    "models.iid.spacings": ["MaximumSpacings"],
    "models.markov.autoregression.model": ["SwitchingAR"],
    "models.markov.events.model": ["MMPP"],
    "models.markov.hmm.estimators.least_squares": ["LeastSquares"],
    "models.markov.hmm.estimators.recursive": ["RecursiveMLE"],
    "models.markov.hmm.estimators.split": ["SplitData"],
    "models.markov.hmm.model": ["HMM"],
    "models.markov.panel.model": ["MultiState"],
    "models.state_space.model": ["StateSpace"],
    "studies.run": ["study"],
}
_SUBMODULES = ["dist", "loss"]
__all__ = _SUBMODULES + [name for names in _NAMES_BY_MODULE.values() for name in names]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("rootn")
    if name in _SUBMODULES:
        return import_module(f"rootn.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"rootn.{module}"), name))
    raise AttributeError(f"module 'rootn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
