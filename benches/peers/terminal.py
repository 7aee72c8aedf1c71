"""A program in a real pseudo-terminal, with its screen emulated. Needs `pyte` from PyPI."""

from __future__ import annotations

import fcntl
import os
import pty
import select
import signal
import struct
import termios
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import pyte

MARGINS_QUESTION = b"\x1b[?69$p"
MARGINS_MODE = 69 << 5  # as pyte stores a private mode

# Questions that full-screen programs ask a terminal, answered as xterm would.
ANSWERS = {
    b"\x1b[c": b"\x1b[?62;22c",
    b"\x1b[0c": b"\x1b[?62;22c",
    b"\x1b[6n": b"\x1b[1;1R",
    MARGINS_QUESTION: b"\x1b[?69;2$y",
    b"\x1b]10;?": b"\x1b]10;rgb:ffff/ffff/ffff\x1b\\",
    b"\x1b]11;?": b"\x1b]11;rgb:0000/0000/0000\x1b\\",
}


class Screen(pyte.Screen):
    """Adds xterm's left and right margins, as far as inserting and deleting lines."""

    sides: range | None = None

    def set_sides(self, left: int = 0, right: int = 0, **_: bool) -> None:
        if MARGINS_MODE in self.mode:
            self.sides = range(max(left, 1) - 1, right or self.columns)

    def insert_lines(self, count: int | None = None) -> None:
        self.between_sides(lambda: pyte.Screen.insert_lines(self, count))

    def delete_lines(self, count: int | None = None) -> None:
        self.between_sides(lambda: pyte.Screen.delete_lines(self, count))

    def between_sides(self, move: Callable[[], None]) -> None:
        sides = self.sides if self.sides and MARGINS_MODE in self.mode else range(self.columns)
        outside = {(y, x): self.buffer[y][x] for y in range(self.lines) for x in range(self.columns) if x not in sides}
        move()
        for (y, x), cell in outside.items():
            self.buffer[y][x] = cell

    def select_graphic_rendition(self, *attrs: int, private: bool = False) -> None:
        if not private:
            super().select_graphic_rendition(*attrs)

    def report_device_status(self, mode: int = 0, *_: int, **__: bool) -> None:
        pass


class Stream(pyte.ByteStream):
    csi = {**pyte.ByteStream.csi, "s": "set_sides"}  # noqa: RUF012


class Terminal:
    """Use as a context manager; the program's process group is killed on the way out."""

    def __init__(self, command: list[str], cwd: Path, env: dict[str, str], columns: int = 160, rows: int = 48):
        self.screen = Screen(columns, rows)
        self.stream = Stream(self.screen)
        self.output = bytearray()
        self.drawn = 0
        self.started = time.monotonic()
        self.pid, self.fd = pty.fork()
        if self.pid == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
            os.chdir(cwd)
            os.execvpe(command[0], command, {"TERM": "xterm-256color", "LANG": "C.UTF-8", **env})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            os.killpg(self.pid, signal.SIGKILL)
        except ProcessLookupError:
            pass
        os.close(self.fd)
        os.waitpid(self.pid, 0)

    def send(self, keys: str) -> None:
        data = keys.encode()
        while data:
            data = data[os.write(self.fd, data[:1024]) :]
            self.read(0)

    def resize(self, columns: int, rows: int) -> None:
        self.text()
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def read(self, timeout: float) -> bool:
        """Take what the program wrote, without emulating it yet. False if nothing came."""
        if not select.select([self.fd], [], [], timeout)[0]:
            return False
        try:
            data = os.read(self.fd, 1 << 16)
        except OSError:
            time.sleep(timeout)
            return False
        self.output += data
        for question, answer in ANSWERS.items():
            if question in data:
                os.write(self.fd, answer)
        return True

    def pump(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.read(left)

    def text(self) -> str:
        self.stream.feed(bytes(self.output[self.drawn :]))
        self.drawn = len(self.output)
        rows = (self.screen.buffer[y] for y in range(self.screen.lines))
        return "\n".join("".join(row[x].data for x in range(self.screen.columns)).rstrip() for row in rows)

    def wait_for(self, needle: str, timeout: float = 10) -> float:
        """The monotonic time at which the bytes that put `needle` on screen arrived."""
        end, arrived = time.monotonic() + timeout, time.monotonic()
        while needle not in self.text():
            if time.monotonic() > end:
                raise TimeoutError(f"{self.text()}\n{needle!r} did not appear in {timeout} s")
            while self.read(0.001) and time.monotonic() < end:
                arrived = time.monotonic()
        return arrived
