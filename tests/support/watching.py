"""A thread that keeps looking at something while a test goes on."""

import threading


class Watcher(threading.Thread):
    """Calls `look` every so many seconds, for the length of a `with` block."""

    def __init__(self, seconds):
        super().__init__()
        self._seconds = seconds
        self._done = threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self.join()

    def run(self):
        while not self._done.wait(self._seconds):
            self.look()

    def look(self):
        raise NotImplementedError
