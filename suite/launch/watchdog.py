"""A thread on each rank that ends the whole job, with one message, when a rank fails or none makes progress.

A rank may rightly wait for longer than the timeout while another works, so an idle rank first asks the others. The
lowest rank that still answers gives the message: that is rank 0 when it can, and rank 0 holds the results file.
No message is sent until a rank has been idle for half the timeout. The thread wakes briefly four times a second.
"""

import faulthandler
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

from tilemark.kernels.errors import TilemarkError, TimedOutError
from tilemark.suite.errors import Status
from tilemark.suite.launch import signals
from tilemark.suite.launch.activity import (
    Activity,
    Whereabouts,
    absent_ranks,
    describe_ranks,
    describe_stall,
    whereabouts,
)
from tilemark.suite.launch.last_words import LastWords
from tilemark.suite.launch.launcher import find_launcher

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

_TICK_S = 0.25
# How long a rank waits for the others' watchdogs to answer, or for a lower rank to end the job.
_ANSWER_S = 1.5
# The least time allowed for a slow phase, whatever the timeout.
SLOW_PHASE_S = 120
# A kernel's own deadline names the missing ranks exactly, but starts later than this thread's.
_KERNEL_GRACE_S = 10
# How long the ranks have after a signal to reach the end of a phase, where they stop together.
STOP_GRACE_S = 10
_BACKSTOP_S = 30
_ASK, _OVER = "ask", "over"


@dataclass(frozen=True)
class Ending:
    """`phase` is that of the rank that failed, and `detail` its traceback."""

    status: Status
    message: str
    phase: str
    detail: str = ""
    after_a_wait: bool = False


class Watchdog:
    """Watches while it is entered. `on_failure` runs on the rank that gives the message, just before the job ends."""

    def __init__(self, timeout_s: float) -> None:
        self.activity = Activity(on_change=self._note_activity)
        self.on_failure: Callable[[Ending], None] = lambda _: None
        self.rank = find_launcher().rank
        self._timeout_s = timeout_s
        self._signals = signals.listen()
        self._last_words = LastWords()
        self._world: Intracomm | None = None
        self._mail: Intracomm | None = None
        self._hosts = {0: socket.gethostname()}
        self._sent: list[Request] = []
        self._answers: dict[int, Whereabouts] = {}
        self._ask_after = 0.0
        self._deadlines: dict[int, float] = {}
        self._deadlines_since = 0.0
        self._raised: Ending | None = None
        self._ending = False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="tilemark-watchdog", daemon=True)

    def __enter__(self) -> Self:
        self._note_activity()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()
        faulthandler.cancel_dump_traceback_later()
        self._last_words.withdraw()

    def connect(self, world: "Intracomm") -> None:
        """Collective. Until now, or with an MPI that serves one thread only, each rank can speak for itself alone."""
        from mpi4py import MPI

        self._world, self.rank = world, world.rank
        if all(world.allgather(MPI.Query_thread() == MPI.THREAD_MULTIPLE)):
            self._hosts, self._mail = dict(enumerate(world.allgather(socket.gethostname()))), world.Dup()

    def _note_activity(self) -> None:
        self._last_words.set(f"tilemark: rank {self.rank} on {socket.gethostname()} died: {self.activity}")

    def _send(self, message: Any, *ranks: int) -> None:
        """Never waits, since the receiver may be the rank that has stopped."""
        if self._mail is not None:
            self._sent += [self._mail.isend(message, rank) for rank in ranks if rank != self.rank]

    def _own_answer(self) -> Whereabouts:
        answer = whereabouts(self.activity, sys._current_frames()[threading.main_thread().ident or 0])
        return replace(answer, waits_for="a kernel") if self._raised and self._raised.after_a_wait else answer

    def _read_mail(self) -> None:
        while self._mail is not None and (envelope := self._mail.improbe()) is not None:
            sender, message = envelope.recv()
            if isinstance(message, Whereabouts):
                self._answers[sender] = message
            elif isinstance(message, Ending):
                if not self._ending:
                    self._end(message)
            elif message == _ASK:
                self._send((self.rank, self._own_answer()), sender)
                if sender < self.rank:
                    self._ask_after = time.monotonic() + 2 * _ANSWER_S
            else:
                # Another rank has given the reason, and this one has nothing to add before it is killed.
                self._last_words.withdraw()
                self._closed.wait(_BACKSTOP_S)

    def _limit_s(self, slow: bool) -> float:
        return max(SLOW_PHASE_S, self._timeout_s) if slow else self._timeout_s

    def _ask_the_others(self) -> dict[int, Whereabouts]:
        self._answers = {}
        self._send((self.rank, _ASK), *self._hosts)
        deadline = time.monotonic() + _ANSWER_S
        while len(self._answers) < len(self._hosts) - 1 and time.monotonic() < deadline and not self._closed.wait(0.01):
            self._read_mail()
        return self._answers | {self.rank if self._mail else 0: self._own_answer()}

    def _look_for_a_stall(self) -> None:
        answers, now, limit_s = self._ask_the_others(), time.monotonic(), self._limit_s(self.activity.slow)
        # A busy rank may miss one question while a compiler holds its interpreter lock, so its last answer stands.
        if self._deadlines_since != self.activity.moved_at:
            self._deadlines, self._deadlines_since = {}, self.activity.moved_at
        self._deadlines |= {rank: now + self._limit_s(own.slow) - own.idle_s for rank, own in answers.items()}
        left_s = max(self._deadlines.values()) - now
        if not absent_ranks(answers, len(self._hosts)) and any(own.waits_for == "a kernel" for own in answers.values()):
            left_s += _KERNEL_GRACE_S
        outranked = self._mail is not None and min(answers) < self.rank
        if left_s > 0 or outranked or self._raised or self._closed.is_set():
            self._ask_after = now + max(0, min(left_s, limit_s / 2)) + 2 * _ANSWER_S * outranked
            return
        message = describe_stall(answers, self._hosts, limit_s)
        if self._mail is None:
            message = f"rank {self.rank}, {self.activity}: no progress in {limit_s:g} s (--timeout)"
        self._abort(Ending(Status.FAILED, message, self.activity.phase))

    def _watch(self) -> None:
        signalled_at, armed_at = None, 0.0
        while not self._closed.wait(_TICK_S):
            now, limit_s = time.monotonic(), self._limit_s(self.activity.slow)
            if now > armed_at + _BACKSTOP_S / 3:
                # A call that hangs while it holds the interpreter lock stops this thread, but not faulthandler's.
                faulthandler.dump_traceback_later(min(1e6, limit_s + _BACKSTOP_S), file=2, exit=True)
                armed_at = now
            if self._raised:
                self._end(self._raised)
            self._read_mail()
            if name := self._signals.received():
                signalled_at = signalled_at or now
                if now > signalled_at + STOP_GRACE_S:
                    message = f"stopped by {name} without waiting for the end of {self.activity}"
                    self._end(Ending(Status.CUT_SHORT, message, self.activity.phase, after_a_wait=True))
            # Rank 0 asks first, so that usually it alone does.
            if now > max(self._ask_after, self.activity.moved_at + limit_s / 2 + _ANSWER_S * min(self.rank, 1) / 2):
                self._look_for_a_stall()

    @contextmanager
    def aborting_on_error(self, *collective: type[Exception]) -> Iterator[None]:
        """The others may be waiting for this rank, so an exception ends them all, unless its kind is `collective`."""
        try:
            yield
        except collective:
            raise
        except Exception as error:
            foreseen, timed_out = isinstance(error, TilemarkError), isinstance(error, TimedOutError)
            what = str(error) if foreseen else f"{type(error).__name__}: {error}"
            message = f"rank {self.rank} on {socket.gethostname()}, {self.activity}: {what}"
            detail = "" if foreseen else traceback.format_exc()
            self._raised = Ending(Status.FAILED, message, self.activity.phase, detail, timed_out)
            # A signal reaches a rank's children too, such as a compiler, and that failure is no fault of the case.
            if (name := self._signals.received()) and not timed_out:
                self._raised = Ending(Status.CUT_SHORT, f"stopped by {name}; {message}", self.activity.phase)
            self._thread.join()
            raise

    def _end(self, ending: Ending) -> NoReturn:
        """Leave the message to a lower rank if one still answers."""
        self._ending = True
        if self.rank and self._mail is not None:
            self._send((self.rank, ending), 0)
            self._ask_after = time.monotonic() + _ANSWER_S * (1 + min(self.rank, 3))
            while time.monotonic() < self._ask_after:
                time.sleep(0.02)
                self._read_mail()
        if ending.after_a_wait:
            # The rank that was waited for may itself be waiting, and a launcher signals the survivors of a dead rank.
            answers = self._ask_the_others()
            lines = describe_ranks(absent_ranks(answers, len(self._hosts)), answers, self._hosts)
            status = ending.status if len(answers) == len(self._hosts) else Status.FAILED
            ending = replace(ending, status=status, message="\n".join([ending.message, *lines]))
        self._abort(ending)

    def _abort(self, ending: Ending) -> NoReturn:
        try:
            print(f"{ending.detail}tilemark: {ending.message}", file=sys.stderr, flush=True)
            self._last_words.withdraw()
            self._send((self.rank, _OVER), *self._hosts)
            if ending.status == Status.FAILED:
                self.on_failure(ending)
        finally:
            # A launcher drops the output that it has not yet forwarded, and the other watchdogs need a tick.
            time.sleep(2 * _TICK_S)
            if self._world is not None:
                self._world.Abort(ending.status)
            os._exit(ending.status)
