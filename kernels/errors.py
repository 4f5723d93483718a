"""Every exception that the library raises on purpose."""


class TilemarkError(Exception):
    """The base of the library's errors."""


class InvalidArgumentError(TilemarkError, ValueError):
    """An argument is not what the call accepts. Nothing was launched."""


class CudaError(TilemarkError, RuntimeError):
    """The GPU, its driver or one of its libraries failed or cannot be used."""


class PeerAccessError(TilemarkError, RuntimeError):
    """A rank cannot reach the memory of another."""


class NotInitializedError(TilemarkError, RuntimeError):
    """The team or buffer has been closed."""


class TimedOutError(TilemarkError, TimeoutError):
    """A wait passed its deadline. `ranks` are those that had not arrived; the team cannot be used again."""

    def __init__(self, message: str, ranks: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.ranks = ranks
