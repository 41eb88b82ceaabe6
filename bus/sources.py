"""The table of protocols. `NetworkSource` in protocols/base.py says what each one implements."""

from typing import get_args

from .protocols.base import MAX_SOURCES as MAX_SOURCES
from .protocols.base import BaseSource, NetworkSource
from .protocols.base import check_source_id as check_source_id
from .protocols.udps import UdpsSource
from .protocols.udpsender import RowSource


class DerivedSource(BaseSource, frozen=True, kw_only=True, tag="derived"):
    from_tool = True


Source = UdpsSource | RowSource | DerivedSource  # a new protocol's class is added here
PROTOCOLS: dict[str, type[NetworkSource]] = {
    kind.__struct_config__.tag: kind for kind in get_args(Source) if not kind.from_tool
}
