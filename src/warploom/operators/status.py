"""The answer to whether something is supported."""

from __future__ import annotations

from dataclasses import dataclass

__all__ = ["Status"]


@dataclass(frozen=True)
class Status:
    """True for a success. A failure is false, and its `error` says why."""

    error: Exception | None = None

    def __bool__(self) -> bool:
        return self.error is None

    def __str__(self) -> str:
        return "success" if self.error is None else str(self.error)

    @classmethod
    def success(cls) -> Status:
        """Return a status that is true."""
        return cls()

    @classmethod
    def fail(cls, error: str | Exception) -> Status:
        """Return a status that is false. A text becomes a ValueError."""
        return cls(ValueError(error) if isinstance(error, str) else error)

    def about(self, subject: str) -> Status:
        """Return the same status, with what it is about put before the reason."""
        return self if self.error is None else Status(type(self.error)(f"{subject} {self.error}"))

    def raise_on_error(self) -> None:
        """Raise the error of a failure."""
        if self.error is not None:
            raise self.error
