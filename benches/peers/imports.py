#!/usr/bin/env python3
"""Makes sessions with the real Claude Code and Codex, and holds `crab import` to what the server served.

    imports.py --peers NODE_MODULES --crab BINARY [--ccusage BINARY] [--keep FOLDER] [--megabytes N]

Each program gets a tool call, a subagent, a resume, a compaction and a fork. With --megabytes, Claude Code's
first session is then copied to that size, and the import is timed beside ccusage.
"""

from __future__ import annotations

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from agents import Agent, Env, installed, write
from provider import Provider, Request
from wires import Json

COUNTS = ["calls", "prompt_tokens", "completion_tokens", "cache_read", "cache_write"]


def is_subagents(request: Request) -> bool:
    return b"Count the plums" in request.raw and b"first-prompt" not in request.raw


class Run:
    def __init__(self, scratch: Path, crab: Path) -> None:
        self.home, self.repo, self.crab_binary = scratch / "home", scratch / "repo", str(crab)
        for folder in [self.home, self.repo, scratch / "tmp"]:
            folder.mkdir(parents=True)
        subprocess.run(["git", "init", "-q"], cwd=self.repo, check=True)
        write(self.repo / "a.txt", "one\n")
        self.env: Env = {"HOME": str(self.home), "PATH": os.environ["PATH"]}
        self.script: Iterator[Json] = iter([])

    def reply(self, request: Request) -> Json:
        return {"text": "Three plums."} if is_subagents(request) else next(self.script, {"text": "Done."})

    def output(self, *command: str) -> str:
        ran = subprocess.run(command, cwd=self.repo, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, check=False)
        if ran.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{ran.stdout}{ran.stderr}")
        return ran.stdout

    def turn(self, agent: Agent, arguments: list[str], *script: Json) -> None:
        self.script = iter(script)
        self.output(*agent.program, *arguments)

    def crab(self, *arguments: str) -> str:
        return self.output(self.crab_binary, *arguments)


def call(name: str, **arguments: object) -> Json:
    return {"name": name, "arguments": arguments}


def use_claude(run: Run, agent: Agent) -> None:
    path = str(run.repo / "a.txt")
    run.turn(
        agent, ["--print", "first-prompt"],
        {"reasoning": "Let me look.", "text": "Looking.", "tools": [agent.shell("echo quince"), call("Read", file_path=path)]},
        {"tools": [call("Edit", file_path=path, old_string="one", new_string="two")]},
        {"tools": [call("Agent", prompt="Count the plums", description="Count", subagent_type="general-purpose", run_in_background=False)]},
    )  # fmt: skip
    run.turn(agent, ["--continue", "--print", "second-prompt"], {"tools": [call("CronList")]})
    run.turn(agent, ["--continue", "--print", "/compact"], {"text": "<summary>The story so far.</summary>"})
    run.turn(agent, ["--continue", "--print", "third-prompt"], {"tools": [agent.shell("echo medlar"), call("CronList")]})
    run.turn(agent, ["--continue", "--fork-session", "--print", "forked-prompt"])


def use_codex(run: Run, agent: Agent) -> None:
    run.turn(
        agent, ["exec", "first-prompt"],
        {"reasoning": "Let me look.", "text": "Looking.", "tools": [agent.shell("echo quince")]},
        {"tools": [call("spawn_agent", message="Count the plums") | {"namespace": "multi_agent_v1"}]},
        {"tools": [agent.shell("sleep 2")]},
    )  # fmt: skip
    session = min(run.home.glob(".codex/sessions/*/*/*/*.jsonl")).stem[-36:]
    run.turn(agent, ["exec", "resume", session, "second-prompt"], {"text": "Long.", "usage": {"prompt": 90_000, "completion": 5}})
    compacting = ["-c", "model_auto_compact_token_limit=50000", "exec", "resume", session, "third-prompt"]
    run.turn(agent, compacting, {"text": "The story so far."}, {"tools": [agent.shell("echo medlar"), call("get_goal")]})
    run.turn(agent, ["exec", "fork", session, "forked-prompt"])


def served(provider: Provider) -> list[int]:
    usages = [request.usage for request in provider.requests if request.usage]
    return [len(usages), *(sum(getattr(it, name) for it in usages) for name in ["prompt", "completion", "cache_read", "cache_write"])]


def by_ccusage(run: Run, ccusage: Path, name: str) -> list[int | None]:
    totals = json.loads(run.output(str(ccusage), name, "daily", "--json", "--offline"))["totals"]
    read, written = totals["cacheReadTokens"], totals["cacheCreationTokens"]
    return [None, totals["inputTokens"] + read + written, totals["outputTokens"], read, written]


def check(run: Run, agent: Agent, ccusage: Path | None) -> bool:
    with Provider(run.reply) as provider:
        run.env |= agent.configure(run.home, run.repo, provider.url)
        {"claude": use_claude, "codex": use_codex}[agent.name](run, agent)
        wanted = served(provider)
        print(f"{agent.name}: {', '.join(COUNTS)}\n  served   {wanted}")
        run.crab("import")
        run.crab("import")
        totals = json.loads(run.crab("metrics", "--source", agent.name, "--json"))["total"]
        imported = [totals[name] or 0 for name in COUNTS]
        print(f"  imported {imported}")
        if ccusage:
            print(f"  ccusage  {by_ccusage(run, ccusage, agent.name)}")
        checks = {"the totals are the served ones": imported == wanted}
        checks["the subagent is found"] = any(it["parent"] for it in json.loads(run.crab("sessions", "--json", "Three plums")))
        with sqlite3.connect(run.repo / ".crab/metrics.sqlite") as ledger:
            rows = ledger.execute("SELECT prompt_tokens FROM calls WHERE session_id NOT LIKE '%sub%' ORDER BY session_id, n").fetchall()
        own = [(it.usage.prompt,) for it in provider.requests if it.usage and not is_subagents(it)]
        checks["the calls are in the served order"] = rows == own
        (fork,) = json.loads(run.crab("sessions", "--json", "forked-prompt"))
        wires = ["chat", "anthropic", "responses"]
        tables = [f'[providers.by-{wire}]\nwire = "{wire}"\nbase_url = "{provider.url}/v1"\n' for wire in wires]
        write(run.home / ".crab/config.toml", "\n".join(tables))
        for wire in wires:
            run.crab("run", "--resume", fork["id"], "--model", f"by-{wire}/m", "go on")
            sent = provider.requests[-1].raw
            checks[f"it goes on from the compaction by {wire}"] = b"The story so far." in sent and b"medlar" in sent and b"quince" not in sent
        checks["no request is refused"] = not any(request.rejected for request in provider.requests)
        checks["the audit passes"] = "0 mismatches" in run.crab("audit")
    print("\n".join(f"  {'ok' if holds else 'FAILED'}: {name}" for name, holds in checks.items()))
    return all(checks.values())


def timed(run: Run, *command: str) -> tuple[float, int]:
    """Returns the seconds and the peak megabytes."""
    started = time.monotonic()
    child = subprocess.Popen(command, cwd=run.repo, env=run.env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.monotonic() - started, usage.ru_maxrss // 1000


def measure(sample: Run, folder: Path, megabytes: int, ccusage: Path | None) -> None:
    log = max(sample.home.glob(".claude/projects/*/*.jsonl"), key=lambda path: path.stat().st_size).read_text()
    copies = megabytes * 10**6 // len(log)
    for files in [megabytes // 5, 1]:
        run = Run(folder / f"in-{files}", Path(sample.crab_binary))
        (logs := run.home / ".claude/projects/p").mkdir(parents=True)
        for copy in range(copies):
            text = log.replace(str(sample.repo), str(run.repo)).replace('"msg_', f'"msg_{copy}_').replace('uid":"', f'uid":"{copy}')
            with (logs / f"{copy % files}.jsonl").open("a") as file:
                file.write(text)
        os.sync()
        seconds, peak = timed(run, run.crab_binary, "import")
        again, _ = timed(run, run.crab_binary, "import")
        print(f"{megabytes} MB in {files} files: {seconds:.1f} s and {peak} MB; again, {again:.2f} s")
        if ccusage:
            theirs, their_peak = timed(run, str(ccusage), "claude", "daily", "--json", "--offline")
            print(f"  ccusage: {theirs:.1f} s and {their_peak} MB; crab takes {seconds / theirs:.1f} times as long")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--crab", type=Path, required=True)
    parser.add_argument("--ccusage", type=Path)
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it")
    parser.add_argument("--only", choices=["claude", "codex"])
    parser.add_argument("--megabytes", type=int)
    arguments = parser.parse_args()
    if "RIG_ISOLATED" not in os.environ:
        command = ["unshare", "--map-root-user", "--net", sys.executable, "-B", *sys.argv]
        os.execvpe("unshare", command, {"RIG_ISOLATED": "1", "PATH": os.environ["PATH"]})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    names = [arguments.only] if arguments.only else ["claude", "codex"]
    agents = {agent.name: agent for agent in installed(arguments.peers.resolve(), "", None)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        runs = {name: Run(folder / name, arguments.crab.resolve()) for name in names}
        results = [check(run, agents[name], arguments.ccusage) for name, run in runs.items()]
        if arguments.megabytes:
            measure(runs["claude"], folder, arguments.megabytes, arguments.ccusage)
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
