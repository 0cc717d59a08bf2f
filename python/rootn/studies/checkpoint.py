"""A directory that stores a study's results, and refuses any other study.

docs/checkpoints.md gives the rules and the format.
"""

import json
import os
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rootn.errors import DataError, ModelError, format_list
from rootn.models.base import Model
from rootn.serialization import write_atomically
from rootn.serialization.files import compute_checksum
from rootn.studies.batch_files import BatchFiles, create_mismatch_error
from rootn.studies.dependencies import (
    find_changed_path,
    hash_dependencies,
    is_fully_known,
    mask_changes,
)
from rootn.studies.experiment import Experiment
from rootn.studies.fingerprint import describe_value, find_difference
from rootn.studies.outcomes import BatchResult, find_finished_ranges, is_retried
from rootn.studies.recomputation import RowDifference, find_row_differences

if TYPE_CHECKING:
    from concurrent.futures import Executor

FORMAT, VERSION = "rootn.study", 2
MANIFEST, DEPENDENCIES = "study.json", "dependencies.json"
# Batches are written together, to spare a shared file system. A killed job loses at most this
# fraction of its running time, and at most this many seconds.
WRITE_INTERVAL_FRACTION, MAX_WRITE_INTERVAL_SECONDS = 0.1, 30.0
OVERRIDE_HINT = "If the stored rows are still valid, pass verify_checkpoint=False."


class Checkpoint:
    """The checkpoint of the study whose arguments are `definition`.

    Nothing is written before the first batch is finished, so an invalid call leaves no file.
    """

    def __init__(
        self, directory: str | os.PathLike[str], definition: Mapping[str, Any], verify: bool
    ) -> None:
        self._directory, self._definition = Path(directory).expanduser(), definition
        self._verify, self._include_code = verify, definition["version"] is None
        self._description = describe_value(definition, self._include_code)
        self._has_manifest = self._check_manifest()
        self._files = BatchFiles(self._directory, compute_checksum(self._description)[:32])
        self._dependencies = self._hash_dependencies()
        self._stored_dependencies = _read_json(self._directory / DEPENDENCIES)
        self._pending: list[BatchResult] = []
        self._has_written = False
        self._start_time = self._write_time = time.monotonic()

    def read(
        self, experiments: Mapping[int, Experiment], requested: range, executor: "Executor | None"
    ) -> dict[int, list[BatchResult]]:
        """Return the stored batches at each size, after verifying that this study gives them."""
        batches = {n: list(self._files.read(n, requested)) for n in experiments}
        # rootn's own models and estimators have no dependencies: their description settles it.
        shared, by_estimator = self._dependencies["data"], self._dependencies["estimators"]
        names = [name for name, tree in by_estimator.items() if tree or shared]
        if self._verify and names:
            # A job that only adds replications must agree with the stored ones too.
            sample = [
                item for n in batches for item in batches[n] or islice(self._files.read(n), 1)
            ]
            differences = list(find_row_differences(sample, names, experiments, executor))
            self._mask_state()
            self._check_dependencies()
            for difference in differences:
                self._check_difference(difference)
        self._start_time = self._write_time = time.monotonic()
        return batches

    def add(self, batch: BatchResult) -> None:
        """Store a batch, now or with a later write."""
        if find_finished_ranges(batch) or not self._files.contains(batch):
            self._pending.append(batch)  # a retry that fails again changes no file
        self.write_if_due()

    def write_if_due(self) -> None:
        now = time.monotonic()
        interval = WRITE_INTERVAL_FRACTION * (now - self._start_time)
        if now - self._write_time >= min(interval, MAX_WRITE_INTERVAL_SECONDS):
            self._write_pending()

    def close(self) -> None:
        """Write the remaining batches, and record which dependencies the study modified."""
        self._write_pending()
        if self._has_written:
            self._mask_state()
            with self._explain_write_error():
                self._update_dependencies()

    def _write_pending(self) -> None:
        batches, self._pending = self._pending, []
        if not batches:
            return
        with self._explain_write_error():
            if not self._has_written:
                self._write_identity()
                self._has_written = True
            for n in {batch.n for batch in batches}:
                self._files.write([batch for batch in batches if batch.n == n])
        self._write_time = time.monotonic()

    def _write_identity(self) -> None:
        """Create the two JSON files. If another job was first, compare them with this study."""
        self._mask_state()
        if not self._has_manifest:
            self._directory.mkdir(parents=True, exist_ok=True)
            manifest = {"format": FORMAT, "version": VERSION, "study": self._description}
            _write_json(self._directory / MANIFEST, manifest, overwrite=False)
            self._has_manifest = self._check_manifest()
        if self._stored_dependencies is None:
            _write_json(self._directory / DEPENDENCIES, self._dependencies, overwrite=False)
            self._stored_dependencies = _read_json(self._directory / DEPENDENCIES)
            if path := self._verify and find_changed_path(
                self._stored_dependencies, self._dependencies
            ):
                raise self._create_dependency_error(path)
        self._update_dependencies()

    def _update_dependencies(self) -> None:
        dependencies = mask_changes(self._dependencies, self._stored_dependencies)
        if dependencies != _read_json(self._directory / DEPENDENCIES):
            _write_json(self._directory / DEPENDENCIES, dependencies)

    @contextmanager
    def _explain_write_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"{error.strerror}, so the checkpoint {self._directory} cannot be written. Its "
                "finished batches are intact: fix the cause, and run the study again to resume.",
            ) from None

    def _check_manifest(self) -> bool:
        """Return whether a manifest exists. Raise an error if it belongs to another study."""
        if (manifest := read_manifest(self._directory)) is None:
            return False
        if difference := find_difference(manifest["study"], self._description):
            raise create_mismatch_error(self._directory, difference)
        self._description = manifest["study"]  # the batches carry the hash of this form
        return True

    def _hash_dependencies(self) -> Any:
        arguments = dict(self._definition)
        estimators = arguments.pop("estimators")
        return {
            "data": hash_dependencies(arguments, self._include_code),
            "estimators": {
                name: hash_dependencies(estimator, self._include_code)
                for name, estimator in estimators.items()
            },
        }

    def _mask_state(self) -> None:
        """Exclude the values that changed while this study ran: logs, counters and caches."""
        self._dependencies = mask_changes(self._dependencies, self._hash_dependencies())

    def _check_dependencies(self) -> None:
        if (stored := self._stored_dependencies) is None:
            return
        for name, tree in self._dependencies["estimators"].items():
            has_changed = find_changed_path(stored["estimators"].get(name), tree) is not None
            if has_changed and not self._has_final_rows(name):
                stored["estimators"][name] = tree  # the user has repaired a function that failed
        if path := find_changed_path(stored, self._dependencies):
            raise self._create_dependency_error(path)

    def _has_final_rows(self, name: str) -> bool:
        batches = chain.from_iterable(map(self._files.read, self._definition["n"]))
        return any(
            not is_retried(batch.tables[name].failures.get(replication))
            for batch in batches
            for replication in batch.replications
        )

    def _check_difference(self, difference: RowDifference) -> None:
        """Raise an error, unless the value is random and the study is otherwise identified."""
        n, name, replication = difference.key
        reason = f"in replication {replication} of {name!r} at n = {n}, {difference.description}"
        if not difference.is_random:
            raise create_mismatch_error(self._directory, reason, OVERRIDE_HINT)
        is_identified = self._stored_dependencies is not None and all(
            is_fully_known(tree["data"]) and is_fully_known(tree["estimators"].get(name))
            for tree in (self._stored_dependencies, self._dependencies)
        )
        if not is_identified and self._definition["version"] is None:
            raise ModelError(
                f"The checkpoint {self._directory} cannot be verified: {reason}. That value "
                "differs in each call, and not everything that your functions use can be compared. "
                f"Derive their random numbers from the data or the seed. {OVERRIDE_HINT}"
            )

    def _create_dependency_error(self, path: Sequence[str]) -> ModelError:
        names = [name.lstrip(".") for name in path[path[0] == "data" :] if name != "value"]
        reason = f"{'.'.join(names)} has changed"
        return create_mismatch_error(self._directory, reason, OVERRIDE_HINT)


def read_manifest(directory: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Return the content of a checkpoint's manifest, or None if it has none yet."""
    path = Path(directory).expanduser() / MANIFEST
    if path.parent.exists() and not path.parent.is_dir():
        raise ModelError(f"checkpoint is the file {directory}, but must be a directory.")
    match manifest := _read_json(path):
        case None:
            return None
        case {"format": name, "version": version} if name != FORMAT or version not in (1, VERSION):
            raise DataError(
                f"{path} has format {name!r}, version {version!r}, and this rootn reads "
                f"{FORMAT!r}, versions 1 to {VERSION}. Upgrade rootn, or use another directory."
            )
        case {"format": _, "version": _, "study": {"model": _, "interval": dict()}}:
            return dict(manifest)
    raise DataError(f"{path} is damaged, or does not belong to a rootn checkpoint.")


def restore_defaults(
    directory: str | os.PathLike[str], model: Any, intervals: dict[str, str]
) -> tuple[Any, dict[str, str]]:
    """Replace "auto" by the defaults of rootn 1.0, if that release started the checkpoint."""
    manifest = read_manifest(directory)
    if manifest is None or manifest["version"] != 1:
        return model, intervals
    stored, restored = manifest["study"], []
    match stored["model"]:
        case {"Diffusion": {"scheme": "euler"}} | {"JumpDiffusion": _} if isinstance(model, Model):
            if model._get_constructor_arguments().get("scheme") == "auto":
                model = model.replace(scheme="euler")
                restored.append("scheme='euler'")
    if names := [
        k for k, v in intervals.items() if (v, stored["interval"].get(k)) == ("auto", "wald")
    ]:
        intervals = intervals | dict.fromkeys(names, "wald")
        restored.append("interval='wald'")
    if restored:
        warnings.warn(
            f"The checkpoint {directory} is from rootn 1.0, so the study continues with that "
            f"release's {format_list(restored)}. For the current defaults, use another directory.",
            stacklevel=3,
        )
    return model, intervals


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise DataError(f"{path} is damaged: {error!r}.") from None


def _write_json(path: Path, document: Any, overwrite: bool = True) -> None:
    write_atomically(path, json.dumps(document, indent=1).encode(), overwrite)
