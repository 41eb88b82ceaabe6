"""Asks the receivers where a stopped run's sources end, until the run has read that far."""

import math
from collections.abc import Collection, Mapping
from functools import partial

from ...bus.actor import Link
from ...bus.messages.base import Failure
from ...bus.messages.samples import Flush, Head, Position
from .packet_filter import PacketFilter

ASK_TIMEOUT_S = 3.0
ASK_AGAIN_S = 0.5
RESTARTED = "its receiver restarted before it handed over the last rows"


class LastRows:
    """A receiver that does not answer may only be cut off, and then still has the rows, so it is asked again.

    A tool that does not answer has closed its source, unless it is the recorder that is cut off.
    """

    def __init__(
        self, link: Link, filters: Mapping[str, PacketFilter], from_tools: Collection[str], since_ns: int
    ) -> None:
        """`since_ns` is the start of the run."""
        self.awaited: dict[str, Position | None] = dict.fromkeys(filters)  # with its end, once that is known
        self.unfetched: dict[str, tuple[int, int]] = {}  # how many rows will never come, and their last time
        self.incomplete: dict[str, str] = {}  # by source, why it may lack rows
        self._link, self._filters, self._from_tools, self._since_ns = link, filters, from_tools, since_ns
        self._ask_at = dict.fromkeys(filters, -math.inf)  # a source is left out while its reply is awaited
        self._unanswered: set[str] = set()

    def tick(self, now: float) -> float:
        """Drop the sources that are complete from `awaited`, and return when to call again."""
        for source, head in list(self.awaited.items()):
            taken = self._filters[source]
            if taken.ended or (head and taken.reached(head)):
                del self.awaited[source]
            elif now >= self._ask_at.get(source, math.inf):
                del self._ask_at[source]
                on_head = partial(self._on_head, source, now)
                self._link.request(f"receiver/{source}", Flush(source), on_head, ASK_TIMEOUT_S)
        return min([self._ask_at.get(source, math.inf) for source in self.awaited], default=math.inf)

    def _on_head(self, source: str, asked_at: float, reply: Head | Failure) -> None:
        if source not in self.awaited:
            return
        self._ask_at[source] = self._link.clock.now() + ASK_AGAIN_S
        if isinstance(reply, Failure):
            self._on_failure(source, asked_at, reply)
            return
        head, at = self.awaited[source], self._filters[source].at
        known = head or (at if source in self._unanswered else None)
        if known and known.stream != reply.position.stream:
            self.give_up(source, RESTARTED)
        elif at or reply.arrival_ns > self._since_ns:
            self.awaited[source] = head or reply.position
        else:  # it has sent nothing since the run began
            del self.awaited[source]

    def _on_failure(self, source: str, asked_at: float, failure: Failure) -> None:
        is_tool = source in self._from_tools
        if failure.unavailable and (not is_tool or self._link.connected_at > asked_at):
            self._unanswered.add(source)
        elif is_tool and not self.awaited[source]:
            del self.awaited[source]
        else:
            self.give_up(source, f"its receiver did not hand over the last rows: {failure.message}")

    def give_up(self, source: str, reason: str) -> None:
        """Stop waiting for a source. Its missing rows go into `unfetched` if they can be counted."""
        head, at = self.awaited.pop(source), self._filters[source].at
        if head and at and at.stream == head.stream:
            if at.row < head.row:
                self.unfetched[source] = head.row - at.row, head.time_ns
        else:
            self.incomplete[source] = reason
