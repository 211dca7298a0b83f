"""The draws at which a run stores an image, closes a segment of moments, and checks convergence.

Draws are the sweeps after warm-up, counted from 1. A segment is a range of consecutive draws whose
mean and variance are stored together; a batch is a union of segments, for batch-means diagnostics.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

MAX_DRAWS = 10_000

_MAX_BATCH_COUNT = 8
_DOUBLING_COUNT = 5  # From the first convergence check to MAX_DRAWS.


class ScheduleHistory(NamedTuple):
    """What a run had stored when its draw count was changed. It is stored as a JSON array.

    Attributes
    ----------
    draw_count
        The draws completed at that time.
    segment_boundaries
        The boundaries of the segments that were closed.
    recorded_draws
        The draws whose images were written, in the order of their slots.
    retained_range
        The start, stop and step of the draws whose images still exist.
    """

    draw_count: int = 0
    segment_boundaries: Sequence[int] = (0,)
    recorded_draws: Sequence[int] = ()
    retained_range: Sequence[int] = (0, 0, 1)


@dataclass(frozen=True)
class Schedule:
    """The thinning, segments and convergence checks of a run.

    Attributes
    ----------
    draw_count
        The draws of each chain, or None to sample until convergence or `MAX_DRAWS`.
    max_retained_draws
        The maximum number of images that the result holds for each chain.
    history
        The constraints that an earlier schedule of the same run imposes.
    """

    draw_count: int | None
    max_retained_draws: int
    history: ScheduleHistory = ScheduleHistory()  # noqa: RUF009

    @cached_property
    def _batch_boundaries_by_check(self) -> dict[int, list[int]]:
        """For each check, the boundaries of four to eight equal batches of the preceding draws."""
        if self.draw_count:
            return {self.draw_count: _split_into_batches(self.draw_count)}
        min_batch_count = _MAX_BATCH_COUNT // 2
        first_check = MAX_DRAWS >> _DOUBLING_COUNT
        boundaries_by_check = {}
        for level in range(_DOUBLING_COUNT):
            divisor = _MAX_BATCH_COUNT << level
            boundaries = [MAX_DRAWS * index // divisor for index in range(_MAX_BATCH_COUNT + 1)]
            for batch_count in range(min_batch_count, _MAX_BATCH_COUNT + 1):
                check_draw = boundaries[batch_count]
                if batch_count > min_batch_count or check_draw == first_check:
                    boundaries_by_check[check_draw] = boundaries[: batch_count + 1]
        return boundaries_by_check

    @cached_property
    def check_draws(self) -> list[int]:
        """The draws after which the run may stop, in ascending order."""
        return sorted(self._batch_boundaries_by_check)

    def get_next_check(self, draw_count: float) -> int:
        """Return the first check at or after `draw_count`, or else the last check."""
        return next((draw for draw in self.check_draws if draw >= draw_count), self.check_draws[-1])

    @cached_property
    def segment_boundaries(self) -> list[int]:
        """The draws between which moments are stored, starting with 0."""
        planned = set[int]().union(*self._batch_boundaries_by_check.values())
        future_boundaries = (draw for draw in planned if draw > self.history.draw_count)
        return sorted({*self.history.segment_boundaries, *future_boundaries})

    def get_boundaries_until(self, draw_count: int) -> list[int]:
        """Return the segment boundaries before `draw_count`, followed by `draw_count`."""
        return [*(draw for draw in self.segment_boundaries if draw < draw_count), draw_count]

    def get_batch_boundaries(self, draw_count: int) -> list[int]:
        """Return the segment boundaries that split `draw_count` draws most evenly into batches."""
        boundaries = self.get_boundaries_until(draw_count)
        targets = self._batch_boundaries_by_check.get(draw_count) or _split_into_batches(draw_count)
        return sorted({min(boundaries, key=lambda draw: abs(draw - target)) for target in targets})

    def get_retained_draws(self, draw_count: int) -> range:
        """Return the evenly spaced draws whose images belong to a run of `draw_count` draws."""
        check_draw = self.get_next_check(draw_count)
        if self.draw_count:
            retained = self._thin_fixed_length_run(check_draw)
        else:
            retained = self._thin_open_ended_run(check_draw)
        return range(retained.start, min(retained.stop, draw_count + 1), retained.step)

    def _thin_open_ended_run(self, check_draw: int) -> range:
        """Double the stride as the run grows, so that later checks need no deleted image."""
        stride = max(self.check_draws[0] // self.max_retained_draws, 1)
        while check_draw // stride > self.max_retained_draws:
            stride *= 2
        return range(stride, check_draw + 1, stride)

    def _thin_fixed_length_run(self, draw_count: int) -> range:
        """Count back from the last draw, using only those past draws whose images exist."""
        stored_draws = range(*self.history.retained_range)
        last_draw = draw_count
        stride = max(draw_count // self.max_retained_draws, 1)
        preferred_draws = range(draw_count, 0, -stride)[: self.max_retained_draws]
        past_draws = (draw for draw in preferred_draws if draw <= self.history.draw_count)
        if stored_draws and not all(draw in stored_draws for draw in past_draws):
            thinning_factor = math.ceil(draw_count / self.max_retained_draws / stored_draws.step)
            stride = stored_draws.step * thinning_factor
            last_draw -= (draw_count - stored_draws[-1]) % stride
        first_draw = stored_draws[0] if stored_draws else self.history.draw_count + 1
        return range(last_draw, first_draw - 1, -stride)[: self.max_retained_draws][::-1]

    @cached_property
    def slot_by_draw(self) -> dict[int, int]:
        """For each draw that is retained at any check, its index in the array of draws."""
        retained = set[int]().union(*map(self.get_retained_draws, self.check_draws))
        future_draws = sorted(draw for draw in retained if draw > self.history.draw_count)
        draws = [*self.history.recorded_draws, *future_draws]
        return {draw: slot for slot, draw in enumerate(draws)}

    def change_draw_count(self, draw_count: int, completed_count: int, repacked: bool) -> Schedule:
        """Return the schedule that continues this one to a total of `draw_count` draws.

        `completed_count` is negative during warm-up. If `repacked`, the retained images occupy the
        first slots; otherwise every recorded image stays in its slot.
        """
        retained = self.get_retained_draws(completed_count)
        if repacked:
            recorded_draws = list(retained)
        else:
            recorded_draws = [draw for draw in self.slot_by_draw if draw <= completed_count]
        last_draw = max(completed_count, 0)
        history = ScheduleHistory(
            draw_count=last_draw,
            segment_boundaries=[draw for draw in self.segment_boundaries if draw <= last_draw],
            recorded_draws=recorded_draws,
            retained_range=(retained.start, retained.stop, retained.step),
        )
        return Schedule(draw_count, self.max_retained_draws, history)


def _split_into_batches(draw_count: int) -> list[int]:
    """Return the boundaries of up to `_MAX_BATCH_COUNT` batches of nearly equal length."""
    return sorted({draw_count * index // _MAX_BATCH_COUNT for index in range(_MAX_BATCH_COUNT + 1)})
