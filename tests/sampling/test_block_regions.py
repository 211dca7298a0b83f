"""The assignment of random numbers to the pixels of a block."""

import pytest

from distmcmc.sampling.block_regions import list_pixel_regions


def map_random_offsets(region, lane_count):
    """Return the offset of each pixel's random number, by the pixel's coordinates."""
    return {
        (*start[:-1], start[-1] + lane): offset + lane
        for start, offset in zip(region.vector_starts.tolist(), region.random_offsets, strict=True)
        for lane in range(lane_count)
    }


@pytest.mark.parametrize("block_shape", [(1, 16), (32, 32), (3, 5, 48), (2, 3, 4, 16)])
def test_random_numbers_are_distinct_and_independent_of_the_lane_count(block_shape):
    strides = (1,) * len(block_shape)
    narrow_regions = list_pixel_regions(block_shape, 8, strides, 0)
    wide_regions = list_pixel_regions(block_shape, 16, strides, 0)
    for narrow_region, wide_region in zip(narrow_regions, wide_regions, strict=True):
        narrow_offsets = map_random_offsets(narrow_region, 8)
        assert len(set(narrow_offsets.values())) == len(narrow_offsets)
        assert narrow_offsets.items() <= map_random_offsets(wide_region, 16).items()
