"""The axes of an Interfile study."""

import math

from distmcmc.errors import InputError
from distmcmc.formats.interfile.header import InterfileHeader
from distmcmc.formats.lazy import check_shape

type AxisSizes = dict[str | None, int]  # None is the key of an unnamed axis.


def check_image_axes(header: InterfileHeader) -> None:
    """Reject data whose `matrix size` keys do not describe x, y, z and time, in that order."""
    labels = [header.get_normalized_text(f"matrix axis label [{axis}]") for axis in range(1, 5)]
    if labels[3] == "segment" and header.read_count("matrix size [4]") > 1:
        raise InputError(
            "The file is a PET sinogram of several segments: specify the reconstructed image."
        )
    for label, expected in zip(labels, "xyz", strict=False):
        if label in ("x", "y", "z") and label != expected:
            raise InputError(
                f"The 'matrix axis label' keys are {', '.join(filter(None, labels))}: "
                "export the image in the order x, y, z."
            )


def is_reconstructed(header: InterfileHeader) -> bool:
    """Return whether the study is a tomographic reconstruction."""
    process_status = header.get_normalized_text("process status")
    return (
        process_status == "reconstructed"
        or header.get_normalized_text("type of data") == "pet"
        or (process_status != "acquired" and _count_slices(header) > 1)
    )


def read_leading_axes(header: InterfileHeader) -> AxisSizes:
    """Return the axes before y and x in storage order: energy windows, heads, then the others."""
    window_count = header.read_count("number of energy windows") or 1
    inner_sizes = _read_inner_axes(header)
    images_per_head = window_count * math.prod(inner_sizes.values())
    head_count = (
        1 if is_reconstructed(header) else header.read_count("number of detector heads") or 1
    )
    expected_image_count = images_per_head * head_count
    image_count = header.read_count("total number of images") or expected_image_count
    sizes: AxisSizes = {"window": window_count}
    if image_count == expected_image_count:
        sizes |= {"detector": head_count} | inner_sizes
    elif image_count == images_per_head:  # The heads' projections were merged into one orbit.
        sizes |= inner_sizes
    elif not inner_sizes and image_count % window_count == 0:
        sizes[None] = image_count // window_count
    else:
        raise InputError(
            f"'total number of images' is {image_count}, but the product of the axis lengths is "
            f"{expected_image_count}: correct the header."
        )
    return {dim: size for dim, size in sizes.items() if size > 1 or dim == "time"}


def _read_inner_axes(header: InterfileHeader) -> AxisSizes:
    """Return the axes of the images of one energy window and head, by `type of data`."""
    data_type = header.get_normalized_text("type of data")
    gate_sizes: AxisSizes = {"gate": header.read_count("number of images in time window") or 1}
    if data_type == "dynamic":
        return {"time": sum(read_group_lengths(header)), "z": _count_slices(header) or 1}
    if data_type == "gated":
        return gate_sizes
    frame_count = _count_time_frames(header) or 1
    sizes: AxisSizes = {"time": frame_count} if frame_count > 1 else {}
    if is_reconstructed(header):
        sizes["z"] = (
            _count_slices(header) or header.read_count("total number of images") // frame_count or 1
        )
    elif projection_count := header.read_count("number of projections"):
        sizes["angle"] = projection_count
    else:
        return sizes
    if data_type != "gspect":
        return sizes
    is_gate_fastest = header.get_normalized_text("gated spect nesting outer level") == "spect"
    return sizes | gate_sizes if is_gate_fastest else gate_sizes | sizes


def read_group_lengths(header: InterfileHeader) -> list[int]:
    """Return the number of time frames in each frame group. The header counts 2D images."""
    window_count = header.read_count("number of energy windows") or 1
    key = header.select_key(
        "number of images this frame group", "number of images in this frame group"
    )
    image_counts = [int(number) for number in header.read_numbers(key)]
    # The groups are repeated for each energy window and head.
    group_count = header.read_count("number of frame groups")
    group_count = group_count or max(len(image_counts) // window_count, 1)
    if not image_counts and (frame_count := _count_time_frames(header)) > 1:
        check_shape([frame_count])  # Before a list of that length is allocated.
        return [1] * frame_count
    image_counts = image_counts[:group_count] or [
        header.read_count("total number of images") // window_count
    ]
    slice_count = _count_slices(header) or 1
    return [max(image_count // slice_count, 1) for image_count in image_counts]


def _count_time_frames(header: InterfileHeader) -> int:
    return header.read_count("number of time frames") or header.read_count("matrix size [4]")


def _count_slices(header: InterfileHeader) -> int:
    return header.read_count("number of slices") or header.read_count("matrix size [3]")
