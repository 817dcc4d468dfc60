"""The errors that the kit raises. Each message names the cause and the remedy."""


class NpuprofError(Exception):
    """The base of every error of the kit. Catch it to catch them all."""


class OptionError(NpuprofError, ValueError):
    """An argument or flag has a value that cannot be used.

    It is also a `ValueError`. The magic reports it as a ``UsageError``, without a traceback.
    """


class ReadError(NpuprofError):
    """A path holds no profile, several profiles, or a damaged one.

    Tables are read when first asked for, so a damaged file can raise it after `load` has returned.
    """


class MissingDataError(NpuprofError):
    """The profile does not hold what was asked for. The message names the option that records it."""


class CaptureError(NpuprofError):
    """A capture could not start, or gave nothing to read."""


class WriteError(NpuprofError):
    """A file could not be written. Whatever had its name before is unchanged."""


class RegressionError(NpuprofError):
    """A profile is slower than its baseline by more than was allowed. `Diff.check` raises it."""
