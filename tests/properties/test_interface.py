"""What `dir`, `help` and `inspect.signature` show of every model, contrast and fit."""

import inspect
import pickle

import pytest

import rootn as rn

SEQUENCE_OPTIONS = ["lengths", "sequences", "times", "freq", "covariates"]
PATH_OPTIONS = ["dt", "time_unit", *SEQUENCE_OPTIONS]
DATA_OPTIONS = {
    rn.Diffusion: PATH_OPTIONS,
    rn.JumpDiffusion: PATH_OPTIONS,
    rn.Volatility: PATH_OPTIONS,
    rn.LevyOU: PATH_OPTIONS,
    rn.Nonsynchronous: ["times", "time_unit", "covariates"],
    rn.HMM: ["known_states", *SEQUENCE_OPTIONS],
    rn.SwitchingAR: ["hold_back", *SEQUENCE_OPTIONS],
    rn.MMPP: ["window", "time_unit"],
    rn.MultiState: ["times", "time_unit", "sequences", "lengths", "covariates"],
    rn.IID: ["truncation", "weights", "covariates", "missing"],
}
LEADING_PARAMETERS = {
    "contrast": ["self", "data"],
    "fit": ["self", "data", "estimator"],
    "fit_many": ["self", "datasets", "estimator", "executor"],
}
MODEL_MEMBERS = """
    parameters contrast fit fit_many simulate replace information
    states scheme method size ou cir ckls gbm
    carma stochastic_volatility heston
    n_states order score filter smooth viterbi sample_states residuals forecast intensity
    dist covariates bias second_order_risk plot_risk admissibility resolve
"""
FIT_MEMBERS = """
    model params se cov cov_type at_bound loglik nobs aic bic qbic
    conf_int interval_method derive summary plot plot_model save residuals forecast score
    scheme discretization_error jumps covariance hayashi_yoshida
    initial transition generator stationary dwell_times filter smooth viterbi sample_states
    prevalence intensity quantile return_level to_scipy
    random_effects quadrature_error select_group
    predict to_frame to_latex sf hazard
    method approximation_error
    plot_survival plot_weibull plot_return_levels plot_stationary
"""


def get_public_members(value):
    return {name for name in dir(value) if not name.startswith("_")}


@pytest.mark.parametrize("method_name", LEADING_PARAMETERS)
@pytest.mark.parametrize("model_type", DATA_OPTIONS)
def test_data_options_are_in_the_signature_and_the_docstring(model_type, method_name):
    method, options = getattr(model_type, method_name), DATA_OPTIONS[model_type]
    assert list(inspect.signature(method).parameters) == LEADING_PARAMETERS[method_name] + options
    assert all(f"\n{name} : " in method.__doc__ for name in options)


@pytest.mark.parametrize("model_type", [key for key in DATA_OPTIONS if key is not rn.IID])
def test_methods_of_a_series_model_hide_no_keywords(model_type):
    forwarding_names = {"replace", "plot"}
    if model_type is rn.Volatility:
        forwarding_names.add("forecast")  # it always raises
    for owner in (model_type, model_type._fit_type):
        for name in get_public_members(owner) - forwarding_names:
            if inspect.isfunction(method := getattr(owner, name)):
                parameters = inspect.signature(method).parameters.values()
                assert all(p.kind != p.VAR_KEYWORD for p in parameters), name
                assert all(p.name in method.__doc__ for p in parameters if p.name != "self"), name


def test_data_option_of_none_is_the_same_as_omitting_it():
    fit = rn.HMM(rn.dist.Normal(), 1).fit([0, 1, 3, 2])
    assert fit.score(lengths=None) == fit.score()
    with pytest.raises(rn.ModelError, match="lengths must come with new data"):
        fit.score(lengths=[2, 2])


def test_unknown_data_option_is_refused_with_a_suggestion():
    with pytest.raises(TypeError, match=r"Diffusion.fit_many\(\).*Did you mean 'times'"):
        rn.Diffusion.ou().fit_many([], time=[0, 1])


def test_internals_are_private(case):
    contrast = case.model.contrast(case.data, **case.options)
    expected = {"from_function", "parameters", "nobs", "value", "gradient", "hessian", "scores"}
    assert get_public_members(contrast) == expected
    assert get_public_members(case.model) <= set(MODEL_MEMBERS.split())
    assert get_public_members(case.fit) <= set(FIT_MEMBERS.split())


def test_estimator_attributes_are_listed(cases):
    case = cases["gamma"]
    fit = case.refit(case.data, rn.Bootstrap(20))
    assert get_public_members(fit) - get_public_members(case.fit) == {"replicates", "failed_refits"}


def test_fit_of_a_contrast_belongs_to_its_model(case):
    contrast = case.model.contrast(case.data, **case.options)
    estimator = case.model._get_default_estimator()
    assert estimator.fit(contrast).model is case.model
    restored = estimator.fit(pickle.loads(pickle.dumps(contrast)))
    assert type(restored) is type(case.fit)
    assert repr(restored.model) == repr(case.model)


def test_markov_models_are_siblings():
    assert not isinstance(rn.SwitchingAR(), rn.HMM)
    assert [model.n_states for model in (rn.SwitchingAR(1, 3), rn.MMPP(3))] == [3, 3]
