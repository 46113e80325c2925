"""An asyncio event loop for synchronous callers."""

import asyncio
import threading
from collections.abc import Coroutine


class EventLoopThread:
    """A context manager that runs an event loop in its own thread."""

    def __enter__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="network-gateway", daemon=True)
        self._thread.start()

    def __exit__(self, *exception_info: object) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run_coroutine(self, coroutine: Coroutine[None, None, None]) -> None:
        """Run `coroutine` in the loop, wait for its end, and raise its exception if it has one."""
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
