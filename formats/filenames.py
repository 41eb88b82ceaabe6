"""Users' names as file names that stay in their directory."""

import re
from urllib.parse import unquote

_AWKWARD = re.compile(r'^[.\-]|[\x00-\x1f\x7f/\\:*?"<>|%]|[. ]$')


def escape_name(name: str) -> str:
    """Percent-encode what a file system or a shell would read as something else."""
    return _AWKWARD.sub(lambda match: f"%{ord(match[0]):02X}", name)


def unescape_name(file_name: str) -> str:
    return unquote(file_name)
