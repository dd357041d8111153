"""Why a well-formed request cannot be met."""

from scorefield.errors import InputError


class NotFoundError(InputError):
    """There is no job, model or ensemble of that id."""


class ConflictError(InputError):
    """The thing exists, but its state does not allow this."""


class QueueFullError(InputError):
    """The same request will be accepted once other jobs have ended."""
