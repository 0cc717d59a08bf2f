"""Saved fits of every released format still open, and damaged ones are refused."""

import contextlib
import json
import random
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rootn as rn
from rootn.serialization.files import compute_checksum

DIRECTORY = Path(__file__).parent
EXPECTED_OUTPUTS = json.loads(
    (DIRECTORY / "fits_v1_answers.json").read_text()
)  # from the fits before saving
INVALID_VALUES = [
    None,
    True,
    -1,
    0,
    1e308,
    10**12,
    "",
    "x",
    [],
    [[]],
    [1, 2, 3],
    {},
    {"type": "os.system"},
]


def exercise_fit(fit):
    str(fit)
    if not hasattr(fit, "params"):
        return fit.posterior_mean([0, 2])
    if isinstance(fit.model, rn.HMM | rn.SwitchingAR) or type(fit.model) is rn.Diffusion:
        fit.forecast(2).sample(2, seed=0)
    if isinstance(fit.model, rn.HMM):
        fit.smooth(y=[0.5, 2.0, 3.0])
    return fit.conf_int(method="wald")


def generate_locations(node):
    """Yield each (container, key) of the document. Of a long list, only the first index."""
    keys = node if isinstance(node, dict) else range(len(node) if len(node) < 12 else 1)
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from generate_locations(node[key])


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_version_one_opens(name):
    assert_allclose(
        np.ravel(exercise_fit(rn.load(DIRECTORY / f"fits_v1/{name}.json"))),
        EXPECTED_OUTPUTS[name],
        1e-8,
    )


@pytest.mark.parametrize("name", sorted(path.stem for path in DIRECTORY.glob("fits_v1/*.json")))
def test_changed_file_is_refused(name, tmp_path):
    text, path = (DIRECTORY / f"fits_v1/{name}.json").read_text(), tmp_path / "fit.json"
    rng = random.Random(name)
    for _ in range(6):
        document = json.loads(text)
        node, key = rng.choice(list(generate_locations(document["fit"])))
        if rng.random() < 0.3:
            del node[key]
        else:
            node[key] = rng.choice([value for value in INVALID_VALUES if value != node[key]])
        path.write_text(json.dumps(document))
        with pytest.raises(rn.DataError, match="checksum"):
            rn.load(path)

        # With a matching checksum, invalid content may raise, but must not crash the process.
        path.write_text(json.dumps(document | {"sha256": compute_checksum(document["fit"])}))
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
            exercise_fit(rn.load(path))


def test_truncated_file_is_refused(tmp_path):
    content = (DIRECTORY / "fits_v1/hmm.json").read_bytes()
    for length in range(0, len(content) - 1, 97):
        (tmp_path / "fit.json").write_bytes(content[:length])
        with pytest.raises(rn.DataError, match="damaged"):
            rn.load(tmp_path / "fit.json")
