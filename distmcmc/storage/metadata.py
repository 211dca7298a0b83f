"""The root attributes of a store, declared once. docs/results.md describes the stored keys."""

import json
from collections.abc import Hashable, Mapping
from typing import Annotated, Literal, Self, override

from pydantic import Field, JsonValue, ValidationError

from distmcmc.config.data import DEFAULT_FWHM_SD
from distmcmc.errors import InputError
from distmcmc.sampling.schedule import Schedule, ScheduleHistory
from distmcmc.storage.backends import CREATOR_NAME
from distmcmc.storage.records import JsonObject, Number, StoredRecord, describe_validation_error

FORMAT_VERSION = 1
#: It describes the files and not the run, so `RunMetadata` omits it: only a commit may write it.
MANIFEST_ATTRIBUTE = "manifest_checksums"

type RunStatus = Literal["running", "interrupted", "complete"]

# Every store has these, even while they equal their defaults.
_ALWAYS_STORED_FIELDS = (
    "created_by",
    "format_version",
    "status",
    "is_converged",
    "duration_s",
    "halo_bytes_sent",
)
_OMIT_IF_NONE = Field(exclude_if=lambda value: value is None)


class RunSettings(StoredRecord):
    """The run options in effect, under the keyword names of `distmcmc.sample`.

    Additional keywords are stored too, so only options that are read back need a declaration.
    `warmup` and `draws` are None if they are chosen automatically.
    """

    chains: int
    warmup: int | None
    draws: int | None
    keep: int
    seed: int
    workers: int | None = None
    threads: int | None = None
    model: str
    sampler: str
    fwhm_sd: Number = DEFAULT_FWHM_SD


class WorkerLayout(StoredRecord):
    """How the latest part of a run was distributed. Both actor counts are 0 without Ray."""

    tile_shape: Annotated[tuple[int, ...], Field(alias="tile")]
    tile_count: Annotated[int, Field(alias="tiles")]
    actor_count: Annotated[int, Field(alias="actors")]
    actors_per_chain: int
    thread_count: Annotated[int, Field(alias="threads")]
    device: Annotated[str, Field(exclude_if=lambda value: value == "cpu")] = "cpu"
    gpu_name: Annotated[str | None, Field(alias="gpu"), _OMIT_IF_NONE] = None


class FitCheck(StoredRecord):
    """The outcome of the goodness-of-fit check on the residuals."""

    dispersion: float
    neighbour_correlation: float
    observed_total: Annotated[float, Field(alias="counts")]
    expected_total: Annotated[float, Field(alias="expected_counts")]
    has_passed: Annotated[bool, Field(alias="passed")]
    diagnostic_message: Annotated[str, Field(alias="verdict")]


class ScalarDiagnostics(StoredRecord):
    """Split R-hat and bulk effective sample size of one trace; None where undefined."""

    r_hat: float | None
    ess: float | None


class RunMetadata(StoredRecord):
    """The root attributes of a store. An alias is the stored key, which `result.attrs` shows.

    Assignments are validated, and are the way to update a field. A field that was neither stored
    nor assigned is not written, so loading an older store does not add the defaults to it.
    """

    # Provenance.
    settings: RunSettings
    #: The options that affect the draws, as requested; None in stores of release 0.3.0.
    request: Annotated[dict[str, JsonValue] | None, _OMIT_IF_NONE] = None
    input_file_sha256: Annotated[list[str] | None, _OMIT_IF_NONE] = None
    seed: int
    #: A hash of `seed` and the input, which keys the random numbers. None before release 0.6.0.
    stream_seed: Annotated[int | None, _OMIT_IF_NONE] = None
    job: JsonValue = None  # Usually a string, but `sample` also accepts a number.
    #: The output of `Prior.to_dict`.
    prior: JsonObject
    versions: dict[str, str]

    # The measurement.
    blur: str
    psf_sigma_px: Annotated[dict[str, Number] | None, _OMIT_IF_NONE] = None
    is_approximate: Annotated[bool, Field(alias="approximate")]
    units: str
    #: The value of one count in approximate mode: a number, or one for each frame.
    noise_scale: Annotated[Number | list[Number] | None, _OMIT_IF_NONE] = None
    notes: list[str]
    input_checksum: str
    input_total: Number
    half_life_s: Number | None = None
    #: The attributes of the input scan.
    scan: JsonObject

    # The state of the run.
    created_by: str = CREATOR_NAME
    format_version: int = FORMAT_VERSION
    status: RunStatus = "running"
    is_converged: Annotated[bool, Field(alias="converged")] = False
    duration_s: Annotated[Number, Field(alias="seconds")] = 0
    halo_bytes_sent: Annotated[int, Field(alias="strip_bytes")] = 0

    # Chosen by empirical Bayes before sampling. `time_link` is None for a scan without frames.
    time_link: Annotated[Number | None, _OMIT_IF_NONE] = None
    resolution_cell_count: Annotated[Number | None, Field(alias="cells")] = None
    shrinkage_shape: Annotated[Number | None, Field(alias="most_pull")] = None
    tau_min: Annotated[Number | None, Field(alias="tau_floor")] = None
    smoothing_sigma_px: Annotated[tuple[Number, ...], Field(alias="grain_px")] = ()
    block_shape: Annotated[tuple[int, ...], Field(alias="block")] = ()
    chunk_shape: Annotated[tuple[int, ...], Field(alias="chunk")] = ()
    layout: Annotated[WorkerLayout | None, _OMIT_IF_NONE] = None

    # Written by the merge.
    fit: Annotated[FitCheck | None, _OMIT_IF_NONE] = None
    #: Older stores do not record it, but always had a fixed warm-up.
    warmup_sweeps: Annotated[int | None, Field(alias="warmup")] = Field(
        default_factory=lambda fields: fields["settings"].warmup
    )
    diagnostic_message: Annotated[str, Field(alias="verdict")] = ""
    diagnostics: dict[str, ScalarDiagnostics] = Field(default_factory=dict)
    converged_pixel_fraction: Annotated[float | None, Field(alias="pixels_converged")] = None
    is_partial: Annotated[bool, Field(alias="partial")] = False

    schedule_history: Annotated[ScheduleHistory, Field(alias="past")] = ScheduleHistory()

    @override
    def model_post_init(self, context: object, /) -> None:
        self.model_fields_set.update(_ALWAYS_STORED_FIELDS)

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, object] | Mapping[Hashable, object]) -> Self:
        """Parse the root attributes of a store or result, or raise `InputError`."""
        fields = {name: value for name, value in attributes.items() if name != MANIFEST_ATTRIBUTE}
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InputError(
                f"The root attributes are invalid ({describe_validation_error(error)}): use the "
                "unmodified result or store of a run."
            ) from error

    def to_attributes(self) -> JsonObject:
        """Return the attributes under their stored keys, with JSON types only."""
        attributes: JsonObject = json.loads(self.to_json())
        return attributes

    def get_stream_seed(self) -> int:
        """Return the key of the run's random numbers."""
        return self.settings.seed if self.stream_seed is None else self.stream_seed

    def get_schedule(self) -> Schedule:
        """Return the schedule that the settings and the history of extensions define."""
        return Schedule(self.settings.draws, self.settings.keep, self.schedule_history)

    def set_schedule(self, schedule: Schedule) -> None:
        """Record a new draw count, which makes the run incomplete."""
        self.settings.draws = schedule.draw_count
        self.schedule_history = schedule.history
        self.status = "running"
        self.is_converged = False

    def get_fit(self) -> FitCheck:
        """Return `fit`, or raise `InputError` if no draws have been merged."""
        return _require_section(self.fit, "fit")

    def get_layout(self) -> WorkerLayout:
        """Return `layout`, or raise `InputError` if sampling has not started."""
        return _require_section(self.layout, "layout")


def _require_section[Section](section: Section | None, name: str) -> Section:
    if section is None:
        raise InputError(
            f"The run has no draws yet (attribute {name} is missing): wait, or continue it with "
            "`distmcmc resume`."
        )
    return section
