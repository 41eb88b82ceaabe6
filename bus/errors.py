"""What a request can end in, besides its reply."""


class HubError(Exception):
    """The base of every error that the hub reports in words."""


class Refused(HubError):
    """The request or the configuration was wrong, and nothing was done."""


class Unavailable(HubError):
    """The hub or the actor that was asked is down, or did not answer in time."""
