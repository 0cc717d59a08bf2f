"""The batch files of a checkpoint. docs/checkpoints.md gives their format."""

import io
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rootn.errors import ModelError
from rootn.serialization import write_atomically
from rootn.studies.outcomes import QUANTITIES, BatchResult, EstimatorTable, merge_batches

FILE_NAME = re.compile(r"n(\d+)-(\d+)-(\d+)\.npz")
MAX_MERGED_BYTES = 2**24  # bounds the cost of rewriting a file, and the loss if it is damaged


class BatchFiles:
    """Reads and writes the batches of the study whose description has the hash `digest`."""

    def __init__(self, directory: Path, digest: str) -> None:
        self._directory, self._digest = directory, digest
        self._loaded: dict[Path, BatchResult] = {}
        self._written: dict[Path, BatchResult] = {}

    def read(self, n: int, requested: range | None = None) -> Iterator[BatchResult]:
        """Yield the intact batches that contain any of the `requested` replications."""
        listed: set[Path] = set()
        # Another job may merge files meanwhile, so the directory is listed again if one is gone.
        while paths := sorted(set(self._directory.glob(f"n{n}-*.npz")) - listed):
            listed.update(paths)
            is_listing_current = True
            for path in paths:
                match = FILE_NAME.fullmatch(path.name)
                stored = range(int(match[2]), int(match[3])) if match else range(0)
                if stored and (requested is None or _do_overlap(stored, requested)):
                    if batch := self._read_file(path, n, stored):
                        self._loaded[path] = batch
                        yield batch
                    else:
                        is_listing_current = False
            if is_listing_current:
                return

    def contains(self, batch: BatchResult) -> bool:
        """Return whether one file that was read has all the replications of `batch`."""
        first, last = batch.replications[0], batch.replications[-1]
        stored_ranges = (item.replications for item in self._loaded.values() if item.n == batch.n)
        return any(first in item and last in item for item in stored_ranges)

    def write(self, batches: Sequence[BatchResult]) -> None:
        """Store `batches` of one size, merged with the adjacent files that this job wrote.

        A file of an earlier job is replaced only if some of its replications were run again.
        """
        n, ranges = batches[0].n, [batch.replications for batch in batches]
        files = {
            path: batch
            for path, batch in self._loaded.items()
            if batch.n == n and any(_do_overlap(batch.replications, item) for item in ranges)
        } | {path: batch for path, batch in self._written.items() if batch.n == n}
        parts: list[tuple[Path | None, BatchResult]] = [*files.items()]
        parts += [(None, batch) for batch in batches]
        for covered, group in _group_adjacent([batch for _, batch in parts]):
            paths = [parts[i][0] for i in group]
            if None in paths:
                merged = merge_batches(covered, [parts[i][1] for i in group], ())
                self._replace_files(list(filter(None, paths)), merged)

    def _replace_files(self, paths: Sequence[Path], batch: BatchResult) -> None:
        """Write the new file before deleting the old ones, so that no row is ever missing."""
        start, stop = batch.replications.start, batch.replications.stop
        new_path = self._directory / f"n{batch.n}-{start:09}-{stop:09}.npz"
        write_atomically(new_path, self._encode(batch))
        for path in paths:
            self._loaded.pop(path, None)
            self._written.pop(path, None)
            if path != new_path:
                path.unlink(missing_ok=True)
        self._written[new_path] = batch

    def _encode(self, batch: BatchResult) -> bytes:
        tables = batch.tables.items()
        header = {
            "study": self._digest,
            "n": batch.n,
            "replications": [batch.replications.start, batch.replications.stop],
            "estimators": [
                {"name": name, "parameters": table.parameters, "failures": table.failures}
                for name, table in tables
            ],
        }
        arrays: dict[str, Any] = {f"values{k}": table.values for k, (_, table) in enumerate(tables)}
        content = io.BytesIO()
        np.savez(
            content, header=json.dumps(header).encode(), field=batch.log_ratio_maxima, **arrays
        )
        return content.getvalue()

    def _read_file(self, path: Path, n: int, stored: range) -> BatchResult | None:
        """Return the batch, or None if the file is damaged. Its replications then run again."""
        try:
            with path.open("rb") as stream, np.load(stream, allow_pickle=False) as file:
                header, log_ratio_maxima = json.loads(file["header"].item()), file["field"]
                digest, position = header["study"], (header["n"], range(*header["replications"]))
                tables = {
                    entry["name"]: EstimatorTable(
                        entry["parameters"],
                        file[f"values{k}"].reshape(
                            len(stored), len(entry["parameters"]), len(QUANTITIES)
                        ),
                        {int(r): cause for r, cause in entry["failures"].items()},
                    )
                    for k, entry in enumerate(header["estimators"])
                }
        except PermissionError:
            raise
        except ValueError, LookupError, TypeError, OSError, EOFError, RuntimeError, zipfile.error:
            return None
        if digest != self._digest:
            raise create_mismatch_error(
                self._directory, f"{path.name} was written by another study"
            )
        return BatchResult(n, stored, tables, log_ratio_maxima) if position == (n, stored) else None


def create_mismatch_error(directory: Path, reason: str, remedy: str = "") -> ModelError:
    return ModelError(
        f"The checkpoint {directory} is from a different study: {reason}. It was left untouched. "
        f"Use another directory, or repeat the call that made it. {remedy}".rstrip()
    )


def _do_overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def _group_adjacent(batches: Sequence[BatchResult]) -> Iterator[tuple[range, list[int]]]:
    """Yield each range that the batches cover without a gap, and the indices of its batches."""
    group: list[int] = []
    start = stop = byte_count = 0
    for index, batch in sorted(enumerate(batches), key=lambda item: item[1].replications.start):
        batch_bytes = sum(table.values.nbytes for table in batch.tables.values())
        is_full = byte_count + batch_bytes > MAX_MERGED_BYTES
        if group and (
            batch.replications.start > stop or (batch.replications.start == stop and is_full)
        ):
            yield range(start, stop), sorted(group)
            group = []
        if not group:
            start, byte_count = batch.replications.start, 0
        group.append(index)
        stop, byte_count = max(stop, batch.replications.stop), byte_count + batch_bytes
    yield range(start, stop), sorted(group)
