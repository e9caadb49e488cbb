"""Progress bars."""

import sys
import threading
from typing import Any, Self

from tqdm import tqdm

_AUDIO = "{percentage:3.0f}%|{bar}| {n:.0f} s of audio [{elapsed}<{remaining}]"
_AUDIO_UNBOUNDED = "{n:.0f} s of audio [{elapsed}]"
_DELAY_SECONDS = 2
_LOG_SECONDS = 30


class Bar(tqdm):
    """Quick work shows none. Into a log it writes once in half a minute."""

    def __init__(self, show: bool, **options: Any) -> None:
        watched = "ipykernel" in sys.modules or sys.stderr.isatty()
        pace = {"delay": _DELAY_SECONDS if watched else _LOG_SECONDS}
        pace |= {} if watched else {"mininterval": _LOG_SECONDS, "maxinterval": _LOG_SECONDS}
        super().__init__(disable=not show, leave=False, dynamic_ncols=watched, **pace | options)

    def refresh(self, *args: Any, **options: Any) -> None:
        # tqdm.write redraws a bar that is not yet due, and closing then leaves it on the screen.
        if not self.disable and self._time() >= self.start_t + self.delay:
            self.last_print_t = self._time()
            super().refresh(*args, **options)

    def clear(self, *args: Any, **options: Any) -> None:
        if not self.disable and self.last_print_t > self.start_t:
            super().clear(*args, **options)


class Status:
    """A line that says what a long wait is for, such as compiling. A short wait shows none."""

    def __init__(self, show: bool, text: str) -> None:
        self._bar = Bar(show, bar_format=text + " [{elapsed}]", miniters=0, position=0)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._tick, name="status", daemon=True)
        if show:
            self._thread.start()

    def _tick(self) -> None:
        while not self._closed.wait(0.5):
            self._bar.update(0)

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            if self._thread.is_alive():
                self._thread.join()
            self._bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def audio_bar(show: bool, seconds: float) -> Bar:
    """Counts seconds of audio, towards `seconds` if that is not 0."""
    return Bar(show, total=seconds or None, bar_format=_AUDIO if seconds else _AUDIO_UNBOUNDED)
