"""`/metrics`, for Prometheus."""

from .gateway import Gateway


def render(gateway: Gateway) -> tuple[bytes, str]:
    raise NotImplementedError
