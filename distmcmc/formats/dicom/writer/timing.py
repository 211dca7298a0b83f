"""Write the acquisition times and the decay correction state of the exported values."""

from datetime import date
from typing import NamedTuple

from pydicom import Dataset, uid

from distmcmc.formats.dicom.elements import read_number
from distmcmc.formats.dicom.image_properties import list_corrections, read_correction_factors
from distmcmc.formats.dicom.pixels import Frame
from distmcmc.formats.dicom.timestamps import Timestamp
from distmcmc.formats.dicom.writer.derived import create_dataset, format_decimal_string
from distmcmc.formats.dicom.writer.source import SourceSeries
from distmcmc.formats.export_image import ExportImage
from distmcmc.model.decay import compute_decay_factor, compute_mean_activity_time

# RadionuclideTotalDose is in MBq in Enhanced PET, and otherwise in Bq. Larger values are in Bq.
MAX_DOSE_MBQ = 1e5


class ExportTiming(NamedTuple):
    """The timing and decay state of an export. Times are in s from `time_zero`; None is unknown."""

    time_zero: Timestamp | None
    is_corrected: bool | None
    is_corrected_by_run: bool
    decay_correction: str | None  # The value of DecayCorrection.
    reference_s: float | None
    injection_s: float | None
    half_life_s: float | None

    @property
    def series_start_s(self) -> float:
        """The time of SeriesTime, which is what DecayCorrection=START refers to."""
        return (self.reference_s or 0.0) if self.decay_correction == "START" else 0.0


def resolve_timing(image: ExportImage, source: SourceSeries) -> ExportTiming:
    """Resolve the timing from the map's attributes, with the source's as defaults."""
    attributes = source.scan.attrs | image.scan.attrs
    is_corrected = attributes.get("decay_corrected")
    is_corrected_by_run = bool(is_corrected and not source.scan.attrs.get("decay_corrected"))
    reference_s = attributes.get("decay_reference_s")
    injection_s = attributes.get("injection_start_s")
    source_correction = None if is_corrected_by_run else source.first_header.get("DecayCorrection")
    if not is_corrected:
        decay_correction = None if is_corrected is None else "NONE"
    elif reference_s is None:
        decay_correction = "ADMIN" if source_correction == "ADMIN" else None
    elif reference_s == injection_s and (reference_s or source_correction == "ADMIN"):
        decay_correction = "ADMIN"
    else:
        decay_correction = "START"
    time_zero = source.time_zero
    if time_zero is None and source.frames[0].start_s is not None:
        time_zero = Timestamp(None, 0.0)  # DICOM encodes relative starts only as times of day.
    return ExportTiming(
        time_zero=time_zero,
        is_corrected=is_corrected,
        is_corrected_by_run=is_corrected_by_run,
        decay_correction=decay_correction,
        reference_s=reference_s,
        injection_s=injection_s,
        half_life_s=attributes.get("half_life_s"),
    )


def list_timing_notes(timing: ExportTiming) -> list[str]:
    """Return a note if SeriesTime differs from the source's time zero."""
    if not timing.series_start_s:
        return []
    return [
        f"The series time is the decay reference, {timing.series_start_s:+g} s from the source's "
        "time zero, because DecayCorrection=START refers to the series time."
    ]


def set_series_timing(series: Dataset, timing: ExportTiming, source: SourceSeries) -> None:
    """Set the series time, the corrections and the radiopharmaceutical's times in `series`."""
    reverted_codes = read_correction_factors(source.first_header)
    corrections = [
        code
        for code in list_corrections(source.first_header)
        if code != "DECY" and code not in reverted_codes
    ]
    series.CorrectedImage = [*corrections, "DECY"] if timing.is_corrected else corrections
    if timing.decay_correction:
        series.DecayCorrection = timing.decay_correction
    if timing.time_zero is not None:
        series_time = timing.time_zero.shift(timing.series_start_s)
        series.SeriesDate = _format_date(series_time)
        series.SeriesTime = _format_time(series_time)
        if timing.series_start_s:  # Readers ignore a SeriesTime after the first acquisition.
            series.DecayCorrectionDateTime = _format_datetime(series_time)
    _set_radiopharmaceutical(series, timing, source)


def _set_radiopharmaceutical(series: Dataset, timing: ExportTiming, source: SourceSeries) -> None:
    """Set the dose in Bq, the half-life and the injection time in `series`."""
    if timing.half_life_s and not series.RadiopharmaceuticalInformationSequence:
        series.RadiopharmaceuticalInformationSequence = [
            create_dataset(RadionuclideCodeSequence=[])
        ]
    items = series.RadiopharmaceuticalInformationSequence
    if source.first_header.get("SOPClassUID") == uid.EnhancedPETImageStorage:
        for item in items:
            dose_mbq = read_number(item, "RadionuclideTotalDose")
            if dose_mbq and dose_mbq < MAX_DOSE_MBQ:
                item.RadionuclideTotalDose = format_decimal_string(1e6 * dose_mbq)
    if len(items) != 1:  # With several, it is unknown which one the image shows.
        return
    if timing.half_life_s:
        items[0].RadionuclideHalfLife = format_decimal_string(timing.half_life_s)
    if timing.time_zero is not None and timing.injection_s is not None:
        injection_time = timing.time_zero.shift(timing.injection_s)
        items[0].RadiopharmaceuticalStartTime = _format_time(injection_time)
        items[0].pop("RadiopharmaceuticalStartDateTime", None)
        if injection_time.day is not None:
            items[0].RadiopharmaceuticalStartDateTime = _format_datetime(injection_time)


def set_acquisition_time(dataset: Dataset, timing: ExportTiming, start_s: float | None) -> None:
    """Set the acquisition's date and time, unless `start_s` is unknown."""
    if timing.time_zero is not None and start_s is not None:
        acquisition_time = timing.time_zero.shift(start_s)
        dataset.AcquisitionDate = _format_date(acquisition_time)
        dataset.AcquisitionTime = _format_time(acquisition_time)


def set_frame_timing(dataset: Dataset, timing: ExportTiming, frame: Frame) -> None:
    """Set the start, duration, reference time and decay factor of a reconstructed `frame`."""
    set_acquisition_time(dataset, timing, frame.start_s)
    if frame.duration_s is not None:
        dataset.ActualFrameDuration = round(1000 * frame.duration_s)
    reference_time_ms = read_number(frame.header, "FrameReferenceTime")
    decay_factor = None
    if timing.is_corrected and not timing.is_corrected_by_run:
        decay_factor = read_number(frame.header, "DecayFactor")
    if frame.start_s is not None and frame.duration_s is not None:
        mean_time_s = compute_mean_activity_time(frame.duration_s, timing.half_life_s)
        reference_time_ms = round(1000 * (frame.start_s + mean_time_s - timing.series_start_s), 3)
        if decay_factor is None and timing.half_life_s and timing.reference_s is not None:
            elapsed_s = frame.start_s - timing.reference_s
            decay_factor = 1 / compute_decay_factor(elapsed_s, frame.duration_s, timing.half_life_s)
    if reference_time_ms is not None:
        dataset.FrameReferenceTime = format_decimal_string(reference_time_ms)
    if decay_factor is not None:
        dataset.DecayFactor = format_decimal_string(decay_factor)


def _format_date(timestamp: Timestamp) -> str:
    if timestamp.day is None:
        return ""
    return date.fromordinal(timestamp.day).isoformat().replace("-", "")


def _format_time(timestamp: Timestamp) -> str:
    minutes, seconds = divmod(timestamp.seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{hours:02}{minutes:02}{seconds:09.6f}".removesuffix(".000000")


def _format_datetime(timestamp: Timestamp) -> str:
    """Format a DT value. A missing date becomes a placeholder, which the reader ignores."""
    return (_format_date(timestamp) or "19000101") + _format_time(timestamp)
