"""The tile grid, and the execution of tasks on windows."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._io.arrays import is_dask_array
from .._io.limits import check_size
from .._utils.parallel import count_jobs, map_on_threads, track_progress
from .._utils.validation import InvalidParameter, check_int, import_extra
from ._windows import Source, Window

type TileSize = int | Sequence[int]

DASK_BATCH_SIZE = 1024  # Tasks per Dask graph, when their results are small.


class Task(NamedTuple):
    """The call ``function(*arrays)``, with one array for the `window` of each source."""

    function: Callable[..., Any]
    window: Window
    sources: tuple[Source, ...] = ()

    def run(self) -> Any:
        return self.function(*(source.read_window(self.window) for source in self.sources))

    def to_delayed(self) -> Any:
        """Return the call as a Dask task."""
        blocks = (source.read_delayed(self.window) for source in self.sources)
        return import_extra("dask", "dask").delayed(self.function, traverse=False)(*blocks)


class TileGrid:
    """The tiles of a spatial `shape`, and the scheduler of their tasks.

    Attributes
    ----------
    boundaries : list of list of int
        For each axis, the start of every tile and the end of the last.
    windows : list of Window
        All tiles, in raster order.
    uses_dask : bool
        Whether any of `sources` is a Dask array.
    """

    def __init__(
        self,
        shape: Sequence[int],
        tile_size: Any,
        sources: Sequence[Source],
        n_jobs: int | None,
        verbose: bool,
    ) -> None:
        sizes = list(tile_size) if np.iterable(tile_size) else [tile_size] * len(shape)
        if len(sizes) != len(shape):
            raise InvalidParameter(
                f"tile_size must be one integer or {len(shape)} integers; got {tile_size!r}."
            )
        self.shape = tuple(shape)
        self.tile_shape = tuple(check_int(size, "tile_size", 1) for size in sizes)
        check_size(tuple(map(min, self.shape, self.tile_shape, strict=True)))
        self.boundaries = [
            [0, *range(size, length, size), length]
            for length, size in zip(shape, self.tile_shape, strict=True)
        ]
        self.grid_shape = tuple(len(positions) - 1 for positions in self.boundaries)
        spans = (itertools.starmap(slice, itertools.pairwise(each)) for each in self.boundaries)
        self.windows: list[Window] = list(itertools.product(*spans))
        self.uses_dask = any(is_dask_array(source.array) for source in sources)
        self.n_jobs, self.verbose = count_jobs(n_jobs), verbose

    def _generate_results(self, tasks: Sequence[Task], batch_size: int) -> Iterator[Any]:
        if self.uses_dask:
            for batch in itertools.batched(tasks, batch_size, strict=False):
                yield from import_extra("dask", "dask").compute(*map(Task.to_delayed, batch))
        elif self.n_jobs == 1:
            yield from map(Task.run, tasks)
        else:
            yield from map_on_threads(Task.run, tasks, self.n_jobs)

    def run_tasks(
        self, tasks: Sequence[Task], description: str, batch_size: int = DASK_BATCH_SIZE
    ) -> Iterable[Any]:
        """Yield the results of `tasks` in order. `description` labels the progress bar."""
        results, verbose = self._generate_results(tasks, batch_size), self.verbose and bool(tasks)
        return track_progress(results, len(tasks), "tile", verbose, description)
