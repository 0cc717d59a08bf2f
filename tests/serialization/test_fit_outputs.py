"""Fits that rootn 1.0.0 saved give the outputs that they gave before they were saved.

`fits_v1` has every type that this release could store, and the result of each of its estimators.
Never rewrite those files. `fits_v1_outputs.json` has, for each, some new `data` with their
`options`, and the expected `outputs`.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rootn as rn

DIRECTORY = Path(__file__).parent
CASES = json.loads((DIRECTORY / "fits_v1_outputs.json").read_text())

# Each takes the fit, the new data and their options.
OUTPUT_GETTERS = {
    "params": lambda fit, *_: fit.params,
    "se": lambda fit, *_: fit.se,
    "cov": lambda fit, *_: fit.cov,
    "criteria": lambda fit, *_: [fit.loglik, fit.nobs, fit.aic, fit.bic],
    "at_bound": lambda fit, *_: fit.params.index.isin(fit.at_bound),
    "contrast": lambda fit, data, options: fit.model.contrast(data, **options).value(fit.params),
    "quantile": lambda fit, *_: [fit.quantile(0.9).value, fit.quantile(0.9).se],
    "bca_interval": lambda fit, *_: fit.conf_int(method="bca"),
    "posterior_interval": lambda fit, *_: fit.conf_int(method="posterior"),
    "posterior_moments": lambda fit, *_: [fit.posterior.mean, fit.posterior.sd],
    "log_evidence": lambda fit, *_: fit.posterior.log_evidence,
    "integration_error": lambda fit, *_: fit.integration_error,
    "smooth": lambda fit, data, options: fit.smooth(data, **options),
    "stationary": lambda fit, *_: [fit.stationary().value, fit.stationary().se],
    "forecast_states": lambda fit, *_: fit.forecast(2).states,
    "forecast_mean": lambda fit, *_: fit.forecast(2).mean,
    "posterior_mean": lambda fit, data, options: fit.posterior_mean(data, **options),
    "posterior_sd": lambda fit, data, options: fit.posterior_sd(data, **options),
    "prior_moments": lambda fit, *_: [fit.prior.mean(), fit.prior.std()],
}


def get_output(fit, output_name, case):
    value = OUTPUT_GETTERS[output_name](fit, case["data"], case["options"])
    return np.asarray(value, dtype=float).ravel()


def assert_outputs_match(fit, case):
    assert type(fit.model) is getattr(rn, case["model"])
    for output_name, expected in case["outputs"].items():
        actual = get_output(fit, output_name, case)
        assert_allclose(actual, np.array(expected, dtype=float), 1e-8, 1e-12, err_msg=output_name)


@pytest.mark.parametrize("name", CASES)
def test_version_1_fit_keeps_its_outputs_when_loaded_and_saved_again(name, tmp_path):
    fit = rn.load(DIRECTORY / f"fits_v1/{name}.json")
    assert_outputs_match(fit, CASES[name])
    fit.save(tmp_path / "fit.json")
    saved_again = rn.load(tmp_path / "fit.json")
    assert_outputs_match(saved_again, CASES[name])
    assert str(saved_again) == str(fit)


def test_every_fixture_has_expected_outputs():
    names = CASES | json.loads((DIRECTORY / "fits_v1_answers.json").read_text())
    assert {path.stem for path in DIRECTORY.glob("fits_v1/*")} == names.keys()
