#!/usr/bin/env python3
"""Runs one set of hooks under Claude Code and under crab, and compares what they see and what they do.

    hooks.py --peers NODE_MODULES --crab BINARY [--show]

It exits with 1 if the two differ. Like `bench.py`, it runs with no network but loopback.
"""

from __future__ import annotations

import argparse
import difflib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from agents import Agent, installed
from provider import Provider, Request
from wires import Json

EVENTS = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "SubagentStop", "Stop", "PreCompact", "SessionEnd"]
HOOK = """
import json, os, sys
seen = json.load(sys.stdin)
with open(os.environ["CLAUDE_PROJECT_DIR"] + "/../seen.jsonl", "a") as file:
    print(json.dumps(seen), file=file)
event, command = seen["hook_event_name"], seen.get("tool_input", {}).get("command", "")
def say(**fields): print(json.dumps({"hookSpecificOutput": {"hookEventName": event, **fields}}))
def block(words): print(words, file=sys.stderr); sys.exit(2)
if event in ("SessionStart", "UserPromptSubmit"): print("MARK-" + event)
if event == "PreToolUse":
    if "blocked" in command: block("MARK-blocked")
    elif "denied" in command: say(permissionDecision="deny", permissionDecisionReason="MARK-denied"); sys.exit(1)
    elif "allowed" in command: say(permissionDecision="allow")
    elif "ruled" in command: say(permissionDecision="allow")
    elif "asked" in command: say(permissionDecision="ask")
    elif "rewritten" in command: say(permissionDecision="allow", updatedInput={"command": "touch replacement"})
    elif "failing" in command: sys.exit(1)
    else: print("MARK-unheard")
if event == "PostToolUse" and seen["tool_name"] == "Write": say(additionalContext="MARK-context")
if event == "PostToolUse" and seen["tool_name"] == "Edit": block("MARK-feedback")
if event in ("Stop", "SubagentStop") and not seen["stop_hook_active"]: block("MARK-" + event)
"""
COMMANDS = ["echo hi", "ls absent", *(f"mkdir {name}" for name in ["blocked", "denied", "asked", "rewritten", "failing"]), "git init -q allowed", "rm ruled"]
MARKS = ["SessionStart", "UserPromptSubmit", "blocked", "denied", "unheard", "context", "feedback", "SubagentStop", "Stop"]
# The values of other fields are ids, times or one agent's own wording, so only their presence is compared.
SAME_VALUES = {"hook_event_name", "cwd", "permission_mode", "tool_name", "tool_input", "source", "prompt", "stop_hook_active", "last_assistant_message", "reason"}
DOCUMENTED = SAME_VALUES | {"session_id", "transcript_path", "tool_use_id", "tool_response", "error", "agent_id", "agent_type", "agent_transcript_path"}
RESPONSE_FIELDS = {"stdout", "stderr", "interrupted", "filePath", "type"}


def calls(agent: Agent, repo: Path) -> list[Json]:
    is_crab = agent.name == "crab"
    path = {"path": "a.txt"} if is_crab else {"file_path": str(repo / "a.txt")}
    job = {"prompt": "MARK-job"} | ({} if is_crab else {"description": "MARK-job", "subagent_type": "general-purpose", "run_in_background": False})
    steps: list[tuple[str, Json]] = [("Bash", {"command": command}) for command in COMMANDS]
    steps += [("Write", path | {"content": "one\n"}), ("Edit", path | {"old_string": "one", "new_string": "two"})]
    steps += [("Read", {key: value.replace("a.txt", "ruled") for key, value in path.items()}), ("Agent", job)]
    return [{"tools": [{"name": name.lower() if is_crab else name, "arguments": arguments}]} for name, arguments in steps]


def comparable(seen: Json) -> Json:
    fields: Json = {key: value if key in SAME_VALUES else "…" for key, value in sorted(seen.items()) if key in DOCUMENTED}
    if isinstance(response := seen.get("tool_response"), dict):
        fields["tool_response"] = {key: response[key] for key in sorted(RESPONSE_FIELDS & response.keys())}
    if "tool_input" in fields:
        fields["tool_input"] = {key: value for key, value in sorted(fields["tool_input"].items()) if key != "run_in_background"}
    return fields


def observe(agent: Agent, scratch: Path, shows_all: bool) -> list[str]:
    home, repo = scratch / "home", scratch / "repo"
    for folder in [home, repo / ".claude", scratch / "tmp"]:
        folder.mkdir(parents=True)
    subprocess.run(["git", "init", "-q"], cwd=repo, check=True)
    (repo / "ruled").write_text("kept\n")
    (repo / ".claude/hook.py").write_text(HOOK)
    hook = {"type": "command", "command": f'{sys.executable} "$CLAUDE_PROJECT_DIR"/.claude/hook.py'}
    permissions = {"defaultMode": "acceptEdits", "allow": ["Bash(mkdir:*)"], "deny": ["Bash(rm *)"]}
    (repo / ".claude/settings.json").write_text(json.dumps({"permissions": permissions, "hooks": {event: [{"hooks": [hook]}] for event in EVENTS}}))
    script = iter(calls(agent, repo))

    def reply(request: Request) -> Json:
        return next(script, {"text": "Done."}) if b"MARK-prompt" in request.raw else {"text": "Found."}

    with Provider(reply) as provider:
        env = {"HOME": str(home), "PATH": os.environ["PATH"], **agent.configure(home, repo, provider.url)}
        (home / ".claude/settings.json").unlink(missing_ok=True)
        for arguments in [["trust", "--yes"], ["run", "MARK-prompt"]] if agent.name == "crab" else [["--print", "MARK-prompt"]]:
            subprocess.run([*agent.program, *arguments], cwd=repo, env=env, stdin=subprocess.DEVNULL, capture_output=not shows_all, check=True)
        sent = b"".join(request.raw for request in provider.requests).decode()
    seen = [json.loads(line) for line in (scratch / "seen.jsonl").read_text().replace(str(scratch), "").splitlines()]
    lines = [json.dumps(fields if shows_all else comparable(fields), ensure_ascii=False) for fields in seen]
    lines += [f"the model is told MARK-{mark}: {f'MARK-{mark}' in sent}" for mark in MARKS]
    return [*lines, "files: " + " ".join(sorted(path.name for path in repo.glob("[a-z]*")))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--crab", type=Path)
    parser.add_argument("--show", action="store_true", help="print all that each hook saw, and compare nothing")
    arguments = parser.parse_args()
    if "RIG_ISOLATED" not in os.environ:
        command = ["unshare", "--map-root-user", "--net", sys.executable, "-B", *sys.argv]
        os.execvpe("unshare", command, {"RIG_ISOLATED": "1", "PATH": os.environ["PATH"]})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    observed = []
    for agent in installed(arguments.peers.resolve(), "", arguments.crab and arguments.crab.resolve()):
        if agent.name in ("crab", "claude"):
            with tempfile.TemporaryDirectory() as scratch:
                observed.append(observe(agent, Path(scratch).resolve(), arguments.show))
    if arguments.show:
        print("\n".join(line for lines in observed for line in lines))
        return 0
    ours, theirs = observed
    print("\n".join(difflib.unified_diff(theirs, ours, "Claude Code", "crab", n=0, lineterm="")) or f"{len(ours)} observations are the same.")
    return int(ours != theirs)


if __name__ == "__main__":
    sys.exit(main())
