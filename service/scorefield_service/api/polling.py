"""Waiting for something in the database to change."""

import asyncio
import time

_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.025, 1.0


class Backoff:
    """Pauses for a fifth of the time waited so far, so short waits end promptly and long ones cost little."""

    def __init__(self) -> None:
        self._since = time.monotonic()

    async def pause(self, at_most: float = _LONGEST_SECONDS) -> None:
        wanted = max(_SHORTEST_SECONDS, (time.monotonic() - self._since) / 5)
        await asyncio.sleep(min(wanted, _LONGEST_SECONDS, at_most))
