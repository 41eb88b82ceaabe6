"""The errors that a request can raise."""


class HubError(Exception):
    """The base of the hub's errors. Their messages are meant for users."""


class Refused(HubError):
    """The request or the configuration was wrong, and nothing was done."""


class Unavailable(HubError):
    """The hub or the actor that was asked is down, or did not answer in time."""


class Busy(Unavailable):
    """Other reads have the hub's memory or workers. The same read may succeed in a moment."""
