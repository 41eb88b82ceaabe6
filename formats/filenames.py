"""Escaping users' names into file names that cannot leave their directory."""

import re
from urllib.parse import unquote

_UNSAFE = re.compile(r'^[.\-]|[\x00-\x1f\x7f/\\:*?"<>|%]|[. ]$')


def escape_name(name: str) -> str:
    """Percent-encode what a file system or a shell would read as something else."""
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)


def unescape_name(file_name: str) -> str:
    return unquote(file_name)
