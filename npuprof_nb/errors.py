"""The errors that the kit raises. Each message names the cause and the remedy."""


class NpuprofError(Exception):
    """The base of every error of the kit."""


class OptionError(NpuprofError, ValueError):
    """An argument or flag has a value that cannot be used."""


class ReadError(NpuprofError):
    """A path holds no profile, several profiles, or a damaged one."""


class MissingDataError(NpuprofError):
    """The profile does not hold what was asked for."""


class CaptureError(NpuprofError):
    """A capture could not start, or gave nothing to read."""


class WriteError(NpuprofError):
    """A file could not be written. Whatever had its name before is unchanged."""


class RegressionError(NpuprofError):
    """A profile is slower than its baseline by more than was allowed."""
