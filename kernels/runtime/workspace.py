"""The memory through which a team's kernels talk, and its layout.

It is cut into channels. Block i of a kernel uses channel i and talks only to channel i of its peers, so a channel's
counters advance alike on every rank whatever the grids and sizes of successive calls, and its regions never move.
"""

from typing import Any, NamedTuple

import numpy as np
import triton.language as tl

from tilemark.kernels.errors import InvalidArgumentError, TimedOutError
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.peer_buffer import Peers
from tilemark.kernels.runtime.topology import MAX_PEERS

KIB = 1024
# Byte offsets and sizes inside a channel. Mailboxes and inboxes have two halves, which calls use in turn.
FLAGS = tl.constexpr(0)
PARITY = tl.constexpr(128)
MAILBOX, MAILBOX_HALF = tl.constexpr(4 * KIB), tl.constexpr(64 * KIB)
INBOX, INBOX_HALF = tl.constexpr(132 * KIB), tl.constexpr(64 * KIB)
RELAY, RELAY_HALF = tl.constexpr(260 * KIB), tl.constexpr(128 * KIB)
CHANNEL_BYTES = tl.constexpr(516 * KIB)

# Words of the status: whether the team has failed, then which ranks were waited for in vain, then a misuse.
FAILED, MISSING, BAD_CHANNEL = tl.constexpr(0), tl.constexpr(1), tl.constexpr(1 + MAX_PEERS)

_MOST_CHANNELS = 256


class DeviceTeam(NamedTuple):
    """A team as a kernel argument. List it under `do_not_specialize`, or each rank compiles its own kernel."""

    rank: Any
    workspace: Peers
    channels: Any
    status: Any
    timeout_ms: Any


def channel_count(sm_count: int) -> int:
    return min(_MOST_CHANNELS, 4 * sm_count)


def clear(workspace: Any) -> None:
    """Start every channel at epoch 0 with empty mailboxes. `workspace` is an array of channels by bytes."""
    workspace[:, : MAILBOX.value] = 0
    workspace[:, MAILBOX.value : INBOX.value] = 0xFF


def new_status(device: Device) -> Any:
    """Return host memory that kernels can write, so that reading it needs no synchronisation."""
    words = BAD_CHANNEL.value + 1
    if not device.capability:
        return np.zeros(words, np.int32)
    status = np.frombuffer(device.xp.cuda.alloc_pinned_memory(4 * words), np.int32, words)
    status[:] = 0
    return status


def raise_failure(status: Any, team: str, timeout_s: float) -> None:
    """Raise what a kernel recorded, if anything."""
    if status[BAD_CHANNEL.value]:
        raise InvalidArgumentError(f"a kernel used a channel that team {team!r} does not have")
    if status[FAILED.value]:
        ranks = tuple(np.flatnonzero(status[MISSING.value : BAD_CHANNEL.value]).tolist())
        names = f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"
        raise TimedOutError(f"{names} of team {team!r} did not arrive within {timeout_s:g} s", ranks)
