#!/usr/bin/env python3
"""Terminal coding agents side by side, against the scripted provider. Needs Linux, git, `ip`, `unshare` and `pyte`.

Everything runs in private network and process namespaces, with a scratch HOME and an environment built from
nothing. Agents take turns within each run; the table shows medians. CPU and memory cover the whole process tree.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median

from agents import Agent, Env, installed
from provider import Provider, Request
from terminal import ANSWERS, MARGINS_QUESTION, Terminal
from wires import BY_PATH, Block, Json, Usage, dump

Runs = Iterator[dict[str, float]]  # a measure sets up, then yields figures for each run; once if they cannot vary
WIRES = {wire.name: wire for wire in BY_PATH.values()}
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
LAST = "XQZJXQZJ"  # ends a script; made of letters that a redraw will not find already in place
SETTLE = 3.0  # seconds given to start-up work before anything is measured
TIMEOUT = 60.0


def tree() -> dict[int, list[str]]:
    """Our descendants, with the /proc stat fields from the state on. Daemons count: as process 1, we adopt them."""
    stats = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            stats[int(path.parent.name)] = path.read_text().rpartition(")")[2].split()
    family = [os.getpid()]
    for parent in family:
        family += [pid for pid, stat in stats.items() if int(stat[1]) == parent]
    return {pid: stats[pid] for pid in family[1:]}


def cpu_seconds() -> float:
    total = 0.0
    for pid, stat in tree().items():
        with suppress(OSError):  # the process's own CPU clock, plus the ticks of the children it has reaped
            total += time.clock_gettime(~pid << 3 | 2) + (int(stat[13]) + int(stat[14])) / os.sysconf("SC_CLK_TCK")
    return total


def resident_mb() -> float:
    return sum(int(stat[21]) for stat in tree().values()) * os.sysconf("SC_PAGE_SIZE") / 1e6


def private_mb() -> float:
    """What is resident and could not be dropped and read again, as a program's own code can."""
    texts = [Path(f"/proc/{pid}/status").read_text() for pid in tree()]
    return sum(int(kb) for text in texts for kb in re.findall(r"RssAnon:\s+(\d+)", text)) * 1024 / 1e6


def end_tree() -> None:
    while family := tree():
        for pid in family:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def blocks(request: Request) -> list[Block]:
    return WIRES[request.wire].blocks(request.body)


def tokens(request: Request) -> int:
    return sum(block.tokens for block in blocks(request))


def markdown(size: int, first: int = 0) -> str:
    text, n = "", first
    while len(text) < size:
        n += 1
        text += (
            f"## Step {n}\n\nThe **parser** reads `input_{n}` a line at a time and keeps *only* what the next stage needs, "
            "so memory stays flat however long the file grows.\n\n- Check the length first\n- Return early on an empty line\n\n"
            f"```rust\nfn step_{n}(input: &str) -> Option<usize> {{\n    let line = input.lines().next()?;\n"
            f'    println!("step {n}: {{line}}");\n    Some(line.len() + {n})\n}}\n```\n\n'
        )
    return text


class TimedTerminal(Terminal):
    """Stamps output as it arrives and emulates it in the gaps, so that the emulator's slowness is not measured."""

    def __init__(self, command: list[str], cwd: Path, env: Env):
        self.backlog: deque[tuple[float, int]] = deque()  # arrival time, and length of the output by then
        self.arrived = 0.0
        super().__init__(command, cwd, env)

    def read(self, timeout: float) -> bool:
        if came := super().read(timeout):
            self.backlog.append((time.monotonic(), len(self.output)))
        return came

    def running_before(self, deadline: float) -> bool:
        return time.monotonic() < deadline and not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def draw(self) -> None:
        self.arrived, end = self.backlog.popleft()
        self.stream.feed(bytes(self.output[self.drawn : end]))
        self.drawn = end

    def text(self) -> str:
        """The screen as drawn so far."""
        rows = (self.screen.buffer[y] for y in range(self.screen.lines))
        return "\n".join("".join(row[x].data for x in range(self.screen.columns)).rstrip() for row in rows)

    def wait_for(self, needle: str, timeout: float = TIMEOUT) -> float:
        end = time.monotonic() + timeout
        while needle not in self.text():
            while (self.read(0 if self.backlog else 0.1) or not self.backlog) and self.running_before(end):
                pass
            if not self.backlog or time.monotonic() > end:
                raise TimeoutError(f"{self.text().rstrip()}\n{needle!r} did not appear before an exit or {timeout} s")
            self.draw()
        return self.arrived

    def skim(self, word: str) -> None:
        """Read, without emulating, until `word` is in the output that has not been drawn."""
        end, searched = time.monotonic() + TIMEOUT, self.drawn
        while self.output.find(word.encode(), searched) < 0 and self.running_before(end):
            searched = max(searched, len(self.output) - len(word.encode()))
            self.read(0.1)

    def settle(self, seconds: float) -> None:
        self.pump(seconds)
        while self.backlog:
            self.draw()

    def type(self, text: str) -> None:
        self.send(text)
        self.wait_for(text)
        self.settle(0.3)  # a key straight after a burst counts as part of a paste

    def key_ms(self) -> float:
        self.type(typed := "zq")
        delays = []
        for at, key in enumerate("thequickbrownfoxjumpsoveradogs"):
            typed += key
            sent = time.monotonic()
            self.send(key)
            self.pump(0.07 + at / 1000)  # uneven, to stay out of step with any frame timer
            delays.append(self.wait_for(typed) - sent)
        return median(delays) * 1000


@dataclass
class Session:
    """One agent with its own HOME, empty repository and script."""

    agent: Agent
    repo: Path
    env: Env
    script: deque[Json] = field(default_factory=deque)
    main: list[Request] = field(default_factory=list)
    side: list[Request] = field(default_factory=list)

    def reply(self, request: Request) -> Json:
        """Main-loop requests offer the shell tool, keep to one model and come while a script is playing."""
        offered = f'"name":"{self.agent.shell_tool}"' in dump(request.body.get("tools"))
        if not (self.script and offered) or (self.main and request.body["model"] != self.main[0].body["model"]):
            self.side.append(request)
            return {"text": "Short title"}
        if len(self.main) > 20:  # a large heap would slow down the forks that we time
            self.main[-1].raw, self.main[-1].body = b"", {}
        self.main.append(request)
        return self.script.popleft()

    def calls(self, *commands: str) -> list[Json]:
        return [*({"tools": [self.agent.shell(command)]} for command in commands), {"text": "Done."}]

    def run(self, *arguments: str, timeout: float = TIMEOUT) -> str:
        command = [*self.agent.program, *arguments]
        done = subprocess.run(command, cwd=self.repo, env=self.env, input="", capture_output=True, text=True, timeout=timeout, check=False)
        end_tree()
        if done.returncode or self.script:
            raise RuntimeError(f"{done.stdout[-500:]}{done.stderr[-500:]}\nexit status {done.returncode}, {len(self.script)} replies unused")
        return done.stdout + done.stderr

    def headless(self, prompt: str, script: list[Json], again: bool = False) -> list[Request]:
        """Play a script to its end, and return the main-loop requests."""
        self.script.extend(script)
        self.run(*(self.agent.headless_continue if again else self.agent.headless), prompt, timeout=TIMEOUT + 3 * len(script))
        return self.main[-len(script) :]

    @contextmanager
    def tui(self, resume: bool = False) -> Iterator[TimedTerminal]:
        arguments = self.agent.resume(Path(self.env["HOME"])) if resume else self.agent.tui
        # A kept draft would show keys before they are pressed.
        (self.repo / ".crab/metrics.sqlite").resolve().with_name("prompts.json").unlink(missing_ok=True)
        terminal = TimedTerminal([*self.agent.program, *arguments], self.repo, self.env)
        with terminal:
            yield terminal
            os.kill(terminal.pid, signal.SIGTERM)  # let it save its caches and drop its locks
            end = time.monotonic() + 2
            while terminal.running_before(end):
                terminal.pump(0.05)
        end_tree()

    @contextmanager
    def settled_tui(self) -> Iterator[TimedTerminal]:
        with self.tui() as terminal:
            terminal.wait_for(self.agent.ready)
            terminal.settle(SETTLE)
            yield terminal

    def warm_up(self) -> None:
        with self.settled_tui():
            pass


@contextmanager
def fresh(agent: Agent) -> Iterator[Session]:
    with tempfile.TemporaryDirectory(prefix="rig") as scratch:
        home, repo, tmp = folders = [Path(scratch, name) for name in ("home", "repo", "tmp")]
        for folder in folders:
            folder.mkdir(mode=0o700)
        env = {"HOME": str(home), "TMPDIR": str(tmp), "XDG_RUNTIME_DIR": str(tmp), "PATH": PATH, "SHELL": "/bin/bash", "LANG": "C.UTF-8"}
        subprocess.run(["git", "init", "-q", "-b", "main"], cwd=repo, env=env, check=True)
        session = Session(agent, repo, env)
        with Provider(session.reply) as provider:
            env.update(agent.configure(home, repo, provider.url))
            try:
                yield session
            finally:
                end_tree()
                for why in {request.rejected for request in provider.requests if request.rejected}:
                    print(f"{agent.name}: the provider rejected a request: {why}", file=sys.stderr)


def start(session: Session) -> Runs:
    """From spawn until the ready text is on screen and a character typed then is echoed."""
    session.warm_up()
    while True:
        with session.tui() as terminal:
            terminal.skim(session.agent.ready)
            terminal.send("§")
            terminal.skim("§")
            echoed = max(terminal.wait_for(session.agent.ready), terminal.wait_for("§"))
        yield {"ms": (echoed - terminal.started) * 1000}


def idle(session: Session) -> Runs:
    """Three seconds at an empty prompt."""
    session.warm_up()
    while True:
        with session.settled_tui() as terminal:
            before = cpu_seconds()
            terminal.pump(3)
            figures = {"CPU ms/s": (cpu_seconds() - before) * 1000 / 3, "MB": resident_mb(), "private MB": private_mb()}
        yield figures


def key(session: Session) -> Runs:
    """From a key to its being on screen."""
    while True:
        with session.settled_tui() as terminal:
            delay = terminal.key_ms()
        yield {"ms": delay}


def stream(session: Session) -> Runs:
    """40 KB of Markdown at 500 deltas a second, after a short exchange that gets one-off work out of the way."""
    reply: Json = {"text": markdown(40_000) + "The end", "reasoning": "", "tools": [], "chunk": 16, "delay_ms": 2}
    reply["text"] += "." * (-len(reply["text"]) % 16) + f" {LAST}"
    while True:
        with session.settled_tui() as terminal:
            session.script.append({"text": "Listening."})
            terminal.type("hello there")
            terminal.send("\r")
            terminal.wait_for("Listening.")
            terminal.settle(SETTLE)
            terminal.type("explain the parser")
            session.script.append(reply)
            before, written = cpu_seconds(), len(terminal.output)
            terminal.send("\r")
            terminal.skim(LAST)
            terminal.pump(0.5)
            figures = {"CPU s": cpu_seconds() - before, "KB written": (len(terminal.output) - written) / 1000}
            if frames := terminal.output.count(b"\x1b[?2026h", written):  # only synchronized updates can be counted
                figures["frames/s"] = frames / (len(reply["text"]) / reply["chunk"] * reply["delay_ms"] / 1000)
            shown = terminal.wait_for(LAST)
        request = session.main[-1]  # count from when the last delta was due, so that reading slowly is lag too
        events = WIRES[request.wire].stream(request.body, {**reply, "model": ""}, Usage(0, 0), 0)
        due = request.at + next(at for at, event in enumerate(events) if LAST in event) * reply["delay_ms"] / 1000
        yield {**figures, "lag ms": (shown - due) * 1000}


def loop(session: Session) -> Runs:
    """From the end of a reply that calls the shell to the next request."""
    while True:
        requests = session.headless("count", session.calls(*(f"echo {n}" for n in range(50))))
        yield {"ms": median(after.at - (before.answered_at or after.at) for before, after in pairwise(requests)) * 1000}


def overhead(session: Session) -> Runs:
    """The first request for "hi"."""
    yield {"tokens": tokens(session.headless("hi", session.calls())[0])}


def resume(session: Session) -> Runs:
    """From spawn until the end of a 300-call session is on screen."""
    output = "seq -f 'step {}: line %g of what the test run printed, all fine' 36"
    script: list[Json] = [{"text": markdown(2000, n * 10), "tools": [session.agent.shell(output.format(n))]} for n in range(299)]
    script.append({"text": markdown(2000) + LAST})
    session.warm_up()
    session.headless("work through it", [{**reply, "chunk": 4096, "usage": {"prompt": 1000, "completion": 100}} for reply in script])
    if (size := tokens(session.main[-1])) < 250_000:
        raise RuntimeError(f"the session holds only {size} tokens: compacted, or the shell calls failed")
    while True:
        with session.tui(resume=True) as terminal:
            terminal.skim(LAST)
            terminal.pump(SETTLE)
            shown = terminal.wait_for(LAST)
            terminal.settle(0)
            figures = {"ms": (shown - terminal.started) * 1000, "MB": resident_mb(), "key ms": terminal.key_ms()}
        yield figures


def prefix(session: Session) -> Runs:
    """How often a prompt extends the one before, across changes to the repository and a new process."""
    requests = session.headless("take notes", session.calls("ls", "echo one > notes.txt", "git status --short", "echo two >> notes.txt"))
    requests += session.headless("go on", session.calls("cat notes.txt", "echo three >> notes.txt"), again=True)
    if (session.repo / "notes.txt").read_text() != "one\ntwo\nthree\n":
        raise RuntimeError("the shell calls did not all run")
    prompts = [[block.text for block in blocks(request)] for request in requests]
    kept = [after[: len(before)] == before for before, after in pairwise(prompts)]
    yield {"% kept": 100 * sum(kept) / len(kept), "side requests": len(session.side), "side tokens": sum(map(tokens, session.side))}


MEASURES: dict[str, Callable[[Session], Runs]] = {f.__name__: f for f in (start, idle, key, stream, loop, overhead, resume, prefix)}


def measure(name: str, agents: list[Agent], runs: int, report: Json) -> None:
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    began = time.monotonic()
    with ExitStack() as stack:
        turns = {agent.name: MEASURES[name](stack.enter_context(fresh(agent))) for agent in agents}
        for agent, turn in [*turns.items()] * runs:
            try:
                for figure, value in next(turn, {}).items():
                    samples[f"{name}: {figure}"][agent].append(value)
            except (OSError, RuntimeError, subprocess.SubprocessError) as error:
                end_tree()
                report["failed"].append(f"{name}: {agent}")
                print(f"{name} failed for {agent}:\n{error}", file=sys.stderr)
    report["samples"].update(samples)
    report["medians"].update({row: {agent: median(values) for agent, values in cells.items()} for row, cells in samples.items()})
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)


def table(report: Json) -> str:
    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    names = report["versions"]
    rows = [["", *names], ["version", *names.values()]]
    rows += [[row, *(cell(cells.get(name)) for name in names)] for row, cells in report["medians"].items()]
    return "\n".join(f"{label:<22}" + "".join(f"{text:>11}" for text in cells) for label, *cells in rows)


def isolate(node: str) -> None:
    """Start again as process 1 of new namespaces, where the only network is loopback."""
    if os.getpid() != 1 or "RIG_ISOLATED" not in os.environ:
        user = ["--map-root-user"] if os.geteuid() else []
        command = ["unshare", *user, "--net", "--pid", "--mount-proc", "--kill-child", sys.executable, "-B", *sys.argv, "--node", node]
        os.execvpe("unshare", command, {"RIG_ISOLATED": "1", "PATH": PATH, "TMPDIR": tempfile.gettempdir()})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, metavar="DIR", help="the node_modules folder that holds the peers")
    parser.add_argument("--node", default="node", metavar="PATH")
    parser.add_argument("--crab", type=Path, metavar="PATH")
    parser.add_argument("--only", metavar="AGENT,...")
    parser.add_argument("--measure", default=",".join(MEASURES), metavar="NAME,...", help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, metavar="N")
    parser.add_argument("--no-margins", action="store_true", help="act as a terminal without left and right margins")
    parser.add_argument("--json", action="store_true", help="print the medians and every sample as JSON")
    args = parser.parse_args()
    node = os.path.abspath(found) if (found := shutil.which(args.node)) else ""
    agents = {agent.name: agent for agent in installed(args.peers.resolve(), node, args.crab and args.crab.resolve())}
    only, names = args.only.split(",") if args.only else list(agents), args.measure.split(",")
    if unknown := [*(set(only) - set(agents)), *(set(names) - set(MEASURES))]:
        parser.error(f"unknown or not installed: {', '.join(unknown)}")
    if not only:
        parser.error("no agents found")
    isolate(node)
    if args.no_margins:
        del ANSWERS[MARGINS_QUESTION]

    report: Json = {"versions": {}, "medians": {}, "samples": {}, "failed": []}
    for name in only:
        with fresh(agents[name]) as session:
            version = re.search(r"\d+\.\d+\S*", session.run("--version"))
            report["versions"][name] = version[0] if version else "?"
    for name in names:
        measure(name, [agents[agent] for agent in only], args.runs, report)
    print(json.dumps(report, indent=1) if args.json else table(report))
    return 1 if report["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
