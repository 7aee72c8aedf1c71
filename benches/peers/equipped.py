#!/usr/bin/env python3
"""Measures what hooks, a task and a language server cost crab at rest, and what they do to its requests.

    equipped.py --crab BINARY --ruff BINARY

All of them have been used before anything is measured. Like `bench.py`, it runs with no network but loopback.
"""

from __future__ import annotations

import argparse
import re
import subprocess
from itertools import pairwise
from pathlib import Path

from agents import installed
from bench import SETTLE, blocks, fresh, isolate, tree
from provider import Request
from wires import Json

IDLE_SECONDS = 10
EVENTS = ["session_start", "prompt", "before_tool", "after_tool", "stop"]


def settings(ruff: Path) -> str:
    """What the first two hooks print differs each time, and goes to the model."""
    hooks = "".join(f'[[hooks]]\nevent = "{event}"\ncommand = "date +hook-%N"\n' for event in EVENTS)
    return f'{hooks}[worktree]\nsetup = "true"\n[language_servers.ruff]\ncommand = "{ruff}"\nargs = ["server"]\nextensions = ["py"]\n'


def turn(name: str) -> list[Json]:
    write = {"name": "write", "arguments": {"path": f"{name}.py", "content": "print(missing)\n"}}
    return [{"tools": [write]}, {"tools": [{"name": "bash", "arguments": {"command": "ls"}}]}, {"text": f"Wrote-{name}."}]


def wake_ups(pid: int) -> int:
    texts = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status")]
    return sum(int(count) for text in texts for count in re.findall(r"ctxt_switches:\s+(\d+)", text))


def extends(before: Request, after: Request) -> bool:
    earlier, later = ([block.text for block in blocks(request)] for request in (before, after))
    return later[: len(earlier)] == earlier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--crab", type=Path, required=True)
    parser.add_argument("--ruff", type=Path, required=True)
    parser.add_argument("--node", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    isolate("")
    crab = next(agent for agent in installed(Path("/nonexistent"), "", arguments.crab.resolve()) if agent.name == "crab")
    with fresh(crab) as session:
        with Path(session.env["CRAB_HOME"], "config.toml").open("a") as config:
            config.write(settings(arguments.ruff.resolve()))
        commit = ["git", "-c", "user.name=rig", "-c", "user.email=rig@example.com", "commit", "-q", "--allow-empty", "-m", "Start"]
        subprocess.run(commit, cwd=session.repo, env=session.env, check=True)
        with session.settled_tui() as terminal:
            for name, prompt, ending in [("one", "write one", "Wrote-one."), ("two", "write two", "Wrote-two."), ("three", "/task write three", "")]:
                session.script.extend(turn(name))
                terminal.type(prompt)
                terminal.send("\r")
                terminal.wait_for(ending)
                terminal.settle(SETTLE)
            # The runtime's spare threads leave after ten seconds, which wakes each once.
            terminal.settle(12)
            others = {pid: Path(f"/proc/{pid}/comm").read_text().strip() for pid in tree()}
            own = [pid for pid in list(others) if others[pid] == others[terminal.pid]]
            others = {pid: name for pid, name in others.items() if pid not in own}
            before = sum(map(wake_ups, own))
            terminal.pump(IDLE_SECONDS)
            woken = sum(map(wake_ups, own)) - before
        said = [block.text for block in blocks(session.main[-1])]
        if session.script or "ruff" not in others.values() or not all(any(word in text for text in said) for word in ("hook-", "missing`")):
            raise RuntimeError(f"the task, the hooks and the server did not all run: {others}, {said}")
        pairs = [*pairwise(session.main[:6]), *pairwise(session.main[6:])]
        print(f"Wake-ups of crab in {IDLE_SECONDS} idle seconds: {woken}")
        print(f"Requests that extend the one before: {sum(extends(*pair) for pair in pairs)} of {len(pairs)}")
        print(f"Side requests: {len(session.side)}")


if __name__ == "__main__":
    main()
