"""An array that every rank of a team has, and can see on its peers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tilemark.kernels.errors import InvalidArgumentError, NotInitializedError, PeerAccessError
from tilemark.kernels.runtime.heap import Block, Heap


class Peers(NamedTuple):
    """One address on every rank, as a kernel argument.

    `ranks` is empty for memory that only this rank can see. `multicast` holds one address with NVLS, else none.
    """

    local: Any
    ranks: tuple[Any, ...] = ()
    multicast: tuple[Any, ...] = ()


class PeerBuffer:
    """Made by `Team.allocate`. `array` and its slices go into collectives without a copy."""

    def __init__(
        self,
        heap: Heap,
        block: Block,
        members: Sequence[int],
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        release: Callable[["PeerBuffer"], None],
    ) -> None:
        self.block, self.shape, self.dtype = block, shape, dtype
        self._heap, self._members, self._release = heap, members, release
        self._freed = False
        self._array = self._view(block.address)

    def _view(self, address: int) -> Any:
        return (
            self._heap.view(address, math.prod(self.shape) * self.dtype.itemsize).view(self.dtype).reshape(self.shape)
        )

    def _require_memory(self) -> None:
        if self._freed:
            raise NotInitializedError("the buffer has been freed")

    @property
    def array(self) -> Any:
        """This rank's elements, as a CuPy array, or a NumPy array on the CPU back end."""
        self._require_memory()
        return self._array

    def peer(self, rank: int) -> Any:
        """Another rank's elements. Ordering reads and writes against that rank's is up to the caller."""
        self._require_memory()
        if not 0 <= rank < len(self._members):
            raise InvalidArgumentError(f"rank: expected 0 to {len(self._members) - 1}, got {rank}")
        if (address := self.block.mapped.get(self._members[rank])) is None:
            raise PeerAccessError(f"the memory of rank {rank} is outside this rank's peer domain")
        return self._view(address)

    def free(self) -> None:
        """Collective. Arrays taken from the buffer must not be used afterwards."""
        if not self._freed:
            self._freed = True
            self._release(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        # Other ranks may not have failed, and would never join a collective free.
        if error is None:
            self.free()
