"""`run_batch`: sample each study in turn, and collect one table row per study."""

import logging
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from distmcmc.batch.digests import compute_image_digest, compute_options_digest
from distmcmc.batch.studies import find_studies, is_zarr_store
from distmcmc.config import OutputConfig, RunConfig
from distmcmc.config.run import BATCH_OPTIONS, reject_unknown_keywords
from distmcmc.errors import DamagedStoreError, DistmcmcError, InputError, ResultWarning
from distmcmc.executors.factory import validate_device
from distmcmc.pipeline.run import start_run
from distmcmc.pipeline.verification import verify_store
from distmcmc.report import write_report
from distmcmc.storage.accessors import format_warnings, get_quality_flags
from distmcmc.storage.backends import open_storage
from distmcmc.storage.location import PathLike, read_root_attributes, require_local_path
from distmcmc.storage.reader import open_reader

_logger = logging.getLogger(__name__)

_COLUMNS = [
    "study",
    "status",
    "result",
    "converged",
    "fit_passed",
    "approximate",
    "seconds",
    "note",
]


def run_batch(
    studies: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    report: bool = False,
    overwrite: bool = False,
    **settings: object,
) -> pd.DataFrame:
    """Sample each study in turn. A study that fails does not stop the others.

    Parameters
    ----------
    studies : path or iterable of paths
        A directory in which each file and subdirectory is a study, or the paths of the studies.
    output : path
        The directory for the results. A study is skipped if it has a complete result there with the
        same values, header and settings.
    report : bool, default False
        Whether to write an HTML report next to each result that has none.
    overwrite : bool, default False
        Whether to replace damaged results, and incomplete runs, which are otherwise resumed.
    **settings
        The keywords of `sample`, except `job`.

    Returns
    -------
    pandas.DataFrame
        One row per study, with these columns:

        - study: the input path
        - status: "done", "skipped", "failed", or "ignored" for a file in no supported format
        - result: the name of the store in `output`
        - converged, fit_passed, approximate: the result's quality flags
        - seconds: the duration of the run
        - note: the reason why the study failed or was ignored
    """
    output_directory = _validate_output_directory(output)
    reject_unknown_keywords(settings, BATCH_OPTIONS)
    config = RunConfig.from_options({**settings, "overwrite": overwrite})
    options_digest = compute_options_digest(settings)
    is_study_by_path = find_studies(studies, excluded_paths=[output_directory, *config.input_paths])
    validate_device(config.execution)
    rows = []
    for study_number, (path, is_study) in enumerate(is_study_by_path.items(), 1):
        row: dict[str, object] = {"status": "ignored", "note": "The format is not supported."}
        if is_study:
            if config.execution.progress is True:
                _logger.info("Study %d of %d", study_number, len(is_study_by_path))
            try:
                row = _run_study(path, output_directory, options_digest, config, report)
            except Exception as error:  # No failure of one study may stop the others.
                message = str(error) if isinstance(error, DistmcmcError) else repr(error)
                row = {"status": "failed", "note": " ".join(message.split())}
        rows.append({"study": str(path), **row})
    return pd.DataFrame(rows, columns=_COLUMNS)


def format_batch_table(table: pd.DataFrame) -> str:
    """Format the table of `run_batch` as left-aligned text.

    Parameters
    ----------
    table : pandas.DataFrame
        The return value of `run_batch`.

    Returns
    -------
    str
        One line per study, with its path, status, store name, and warnings or error message.
    """
    has_result = table.status.isin(["done", "skipped"])
    diagnostics = [
        (format_warnings(row) or "converged") if row_has_result else row["note"]
        for row, row_has_result in zip(table.to_dict("records"), has_result, strict=True)
    ]
    store_names = table.result.astype(object).where(has_result, "-")
    cells = table[["study", "status"]].assign(result=store_names, diagnostics=diagnostics)
    # `to_string` right-aligns cells and separates columns by one space, so pad them first.
    padded_cells = cells.apply(
        lambda column: column.str.ljust(max(len(column.name), column.str.len().max()) + 1)
    )
    lines = padded_cells.to_string(index=False, justify="left").splitlines()
    return "\n".join(line.rstrip() for line in lines)


def _run_study(
    path: PathLike, output_directory: Path, options_digest: str, config: RunConfig, report: bool
) -> dict[str, object]:
    """Sample the study at `path` unless it has a complete result, and return its table row."""
    overwrite = config.output.overwrite
    with warnings.catch_warnings(action="ignore", category=ResultWarning):  # The row has the flags.
        store = output_directory / f"{compute_image_digest(path)[:16]}-{options_digest[:8]}.zarr"
        is_complete = (read_root_attributes(store) or {}).get("status") == "complete"
        if is_complete and overwrite:
            is_complete = _is_store_intact(store)
        if not is_complete:
            # The digests in the name identify the run, so an incomplete store can be resumed.
            output_config = OutputConfig(job=None if overwrite else store.stem, overwrite=overwrite)
            start_run(path, store, replace(config, output=output_config))
        metadata = open_reader(open_storage(store)).get_metadata()
        report_path = store.with_suffix(".html")
        if report and not report_path.exists():
            write_report(store, report_path)
    return {
        "status": "skipped" if is_complete else "done",
        "result": store.name,
        **get_quality_flags(metadata),
        "seconds": metadata.duration_s,
    }


def _is_store_intact(store: Path) -> bool:
    """Return whether every file of `store` passes its integrity check."""
    try:
        verify_store(open_reader(open_storage(store)))
    except DamagedStoreError:
        return False
    return True


def _validate_output_directory(output: PathLike) -> Path:
    """Return the resolved path of `output`, which must be local and not a file or a Zarr store."""
    directory = require_local_path(output).resolve()
    if directory.is_file() or is_zarr_store(directory):
        raise InputError(f"{output} is a file or a Zarr store: choose a directory for the results.")
    return directory
