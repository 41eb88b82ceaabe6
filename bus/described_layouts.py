"""Applies the plan's descriptions to the layouts that a source sends."""

import logging

from ..signals.batch import Batch
from ..signals.descriptions import Description, described, kind_problem
from ..signals.layout import Layout

log = logging.getLogger(__name__)


class DescribedLayouts:
    """It remembers its last result, so a batch of an unchanged layout costs almost nothing."""

    def __init__(self, source: str, descriptions: tuple[Description, ...] = ()) -> None:
        self.descriptions = descriptions
        self._source = source
        self._last: tuple[int, Layout] | None = None  # a sent layout's epoch, and the result

    def layout(self, sent: Layout) -> Layout:
        if not self.descriptions:
            return sent
        if self._last is None or self._last[0] != sent.epoch:
            self._last = sent.epoch, described(sent, self.descriptions)
            for each in self.descriptions:
                place = sent.places.get(each.name)
                if problem := kind_problem(place.signal, each.kind) if place else "it sends no such signal":
                    log.warning("source %s: %s is not as described: %s", self._source, each.name, problem)
        return self._last[1]

    def batch(self, sent: Batch) -> Batch:
        layout = self.layout(sent.layout)
        return sent if layout is sent.layout else Batch(layout, sent.packets, sent.blocks, sent.gaps)
