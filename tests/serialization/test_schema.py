"""The stored types keep their tags and fields, and only they can be loaded."""

import inspect
import json
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import rootn as rn
from rootn.estimators.base import Estimator
from rootn.serialization import files, migrations
from rootn.serialization.registry import ANY_FIELD, TYPE_BY_TAG

DIRECTORY = Path(__file__).parent
# A live fit's model and data; `**arguments`; and `random`, with which the model is of another type.
UNSTORED_ARGUMENTS = {"model", "units", "arguments", "random"}

for module in pkgutil.walk_packages(rn.__path__, "rootn."):
    if not module.name.startswith("rootn._native"):
        import_module(module.name)


def write_document(path, encoded_fit, version=1):
    document = {"format": "rootn.fit", "version": version, "fit": encoded_fit}
    path.write_text(json.dumps(document | {"sha256": files.compute_checksum(encoded_fit)}))
    return path


def test_schema_equals_the_snapshot():
    """A new type only needs its line in schema.json. A changed field also needs a migration."""
    types = {tag: sorted(stored.argument_by_field) for tag, stored in TYPE_BY_TAG.items()}
    expected = json.loads((DIRECTORY / "schema.json").read_text())
    assert {"version": migrations.FORMAT_VERSION, "types": types} == expected


def test_fields_are_the_constructor_arguments():
    for tag, stored in TYPE_BY_TAG.items():
        if ANY_FIELD not in stored.argument_by_field:
            parameters = inspect.signature(stored.cls).parameters.keys()
            arguments = set(stored.argument_by_field.values())
            assert parameters - UNSTORED_ARGUMENTS <= arguments <= parameters, tag


def test_load_finds_every_type_that_a_fit_can_contain():
    """In a new process, where the look-up has to import each type's module."""
    tags = [t for t, s in TYPE_BY_TAG.items() if not issubclass(s.cls, Estimator | rn.loss.Loss)]
    script = (
        "from rootn.loading import _find_stored_type; "
        f"print([tag for tag in {sorted(tags)} if not _find_stored_type(tag)])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("encoded", "message"),
    [
        ({"type": "results.Fit", "fields": {}}, "results.Fit is not a stored type"),
        ({"type": "dist.Normal", "fields": {"spread": 1}}, "dist.Normal has no field 'spread'"),
    ],
)
def test_unregistered_name_is_refused(encoded, message, tmp_path):
    with pytest.raises(rn.DataError, match=message):
        rn.load(write_document(tmp_path / "fit.json", encoded))


def test_later_format_version_is_refused(tmp_path):
    path = write_document(tmp_path / "fit.json", None, migrations.FORMAT_VERSION + 1)
    with pytest.raises(rn.DataError, match="Upgrade rootn"):
        rn.load(path)


def test_subclass_of_a_stored_type_cannot_be_saved(tmp_path):
    class CustomModel(rn.IID):
        pass

    with pytest.raises(rn.ModelError, match="CustomModel cannot be saved"):
        CustomModel(rn.dist.Normal()).fit([1.0, 2.0, 4.0]).save(tmp_path / "fit.json")


@pytest.mark.parametrize(
    ("name", "expected_kind"),
    [
        ("euler", "mle"),
        ("hmm", "mle"),
        ("bayes", "bayes"),
        ("bootstrap", "resampling"),
        ("jackknife", "resampling"),
        ("cox_snell", "other"),
    ],
)
def test_version_one_gets_the_estimator_kind(name, expected_kind, tmp_path):
    fit = rn.load(DIRECTORY / f"fits_v1/{name}.json")
    fit.save(tmp_path / "fit.json")
    assert fit._estimate.kind == rn.load(tmp_path / "fit.json")._estimate.kind == expected_kind


def test_migrations_run_in_order_from_the_version_of_the_file(monkeypatch):
    steps = {
        1: {"dist.Normal": lambda fields: {"sd": fields["variance"] ** 0.5}},
        2: {"dist.Normal": lambda fields: fields | {"mean": 0}},
    }
    monkeypatch.setattr(migrations, "MIGRATIONS", steps)
    monkeypatch.setattr(migrations, "FORMAT_VERSION", 3)
    assert migrations.migrate_fields("dist.Normal", {"variance": 4}, 1) == {"sd": 2, "mean": 0}
    assert migrations.migrate_fields("dist.Normal", {"sd": 2}, 2) == {"sd": 2, "mean": 0}
    assert migrations.migrate_fields("dist.Normal", {"sd": 2}, 3) == {"sd": 2}
