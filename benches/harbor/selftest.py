#!/usr/bin/env python3
"""Runs the toy task through Harbor and a real crab, against a scripted model on loopback.

    selftest.py CRAB [unittest's arguments]

It needs requirements.txt and bubblewrap, but no Docker, key or network.
"""

from __future__ import annotations

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import unittest
from contextlib import closing
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "peers"))

from provider import Provider

Json = dict[str, Any]
KEY = "key-of-the-self-test"
DONE = {"text": "Done."}


def bash(command: str) -> Json:
    return {"tools": [{"name": "bash", "arguments": {"command": command}}]}


SOLVE = bash((HERE / "toy/solution/solve.sh").read_text())


class ToyTask(unittest.TestCase):
    crab: str

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def play(self, script: list[Json], *options: str, model: str = "anthropic/claude-sonnet-5-5") -> None:
        with Provider(script) as self.provider:
            variables = {
                "PATH": os.environ["PATH"],
                "HOME": str(self.folder),
                "LITELLM_LOCAL_MODEL_COST_MAP": "True",
                **{f"{maker}_API_KEY": KEY for maker in ("ANTHROPIC", "OPENAI")},
                **{f"{maker}_BASE_URL": self.provider.url for maker in ("ANTHROPIC", "OPENAI")},
            }
            command = [sys.executable, str(HERE / "run.py"), "--model", model, "--path", str(HERE / "toy"), "--env", "bubblewrap:Bubblewrap"]
            command += ["--jobs-dir", str(self.folder), "--job-name", "job", "--ak", f"binary={self.crab}", *options]
            ran = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120, check=False)
        self.assertEqual(ran.returncode, 0, ran.stdout + ran.stderr)
        (path,) = self.folder.glob("job/*/result.json")
        trial = json.loads(path.read_text())
        self.logs = path.parent / "agent"
        self.reported: Json = trial["agent_result"]
        self.reward = trial["verifier_result"] and trial["verifier_result"]["rewards"]["reward"]
        self.error = trial["exception_info"] and trial["exception_info"]["exception_type"]
        self.summary = ran.stdout.splitlines()[-1]
        print(f"\n  {self.summary}", file=sys.stderr)

    def ledger_cost(self) -> float:
        with closing(sqlite3.connect(self.logs / "metrics.sqlite")) as ledger:
            return float(ledger.execute("select total(cost_usd) from calls").fetchone()[0])

    def assert_all_is_reported(self) -> None:
        served = [request.usage for request in self.provider.requests if request.usage]
        self.assertEqual(self.reported["n_input_tokens"], sum(usage.prompt for usage in served))
        self.assertEqual(self.reported["n_cache_tokens"], sum(usage.cache_read for usage in served))
        self.assertEqual(self.reported["n_output_tokens"], sum(usage.completion for usage in served))
        self.assertGreater(self.ledger_cost(), 0)
        self.assertAlmostEqual(self.reported["cost_usd"], self.ledger_cost(), places=12)
        self.assertIn(f"cost ${self.reported['cost_usd']:.4f}", self.summary)

    def test_a_right_answer_scores_1(self) -> None:
        self.play([SOLVE, DONE])
        self.assertEqual((self.reward, self.error), (1, None))
        self.assert_all_is_reported()
        self.assertGreater(self.reported["n_cache_tokens"], 0)
        self.assertEqual(self.provider.requests[0].headers["x-api-key"], KEY)
        self.assertEqual([path for path in self.folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()], [])

    def test_a_wrong_answer_scores_0(self) -> None:
        self.play([bash("echo 7 >sum.txt"), DONE], "--ak", "effort=low", model="openai/gpt-5.5")
        self.assertEqual((self.reward, self.error), (0, None))
        self.assert_all_is_reported()
        self.assertEqual(self.provider.requests[0].body["reasoning"]["effort"], "low")

    def test_a_subagent_is_counted(self) -> None:
        self.play([{"tools": [{"name": "agent", "arguments": {"prompt": "Say done."}}]}, DONE, SOLVE, DONE])
        self.assertEqual(len(list(self.logs.glob("sessions/*"))), 2)
        self.assert_all_is_reported()

    def test_a_failed_run_reports_what_it_spent(self) -> None:
        self.play([SOLVE, {"status": 401}])
        self.assertEqual(self.error, "AgentAuthenticationError")
        self.assert_all_is_reported()

    def test_a_run_over_its_budget_is_still_graded(self) -> None:
        self.play([SOLVE, DONE], "--ak", "budget=0.001")
        self.assertEqual((self.reward, self.error), (1, "NonZeroAgentExitCodeError"))
        self.assert_all_is_reported()

    def test_a_timeout_stops_crab_and_reports_what_it_spent(self) -> None:
        self.play([SOLVE, bash("sleep 60")], "--agent-timeout-multiplier", "0.02")
        self.assertEqual((self.reward, self.error), (1, "AgentTimeoutError"))
        self.assertEqual(json.loads((self.logs / "crab.jsonl").read_text().splitlines()[-1])["outcome"], "aborted")
        self.assert_all_is_reported()

    def test_a_timeout_within_a_reply_gives_a_lower_bound(self) -> None:
        self.play([SOLVE, {**DONE, "stall_after": 2}], "--agent-timeout-multiplier", "0.02")
        self.assertEqual((self.error, self.reported["cost_usd"]), ("AgentTimeoutError", None))
        self.assertGreater(self.reported["metadata"]["at_least_usd"], self.ledger_cost())
        self.assertIn("cost at least $", self.summary)

    def test_a_model_with_no_price_has_no_cost(self) -> None:
        self.play([SOLVE, DONE], model="anthropic/unlisted")
        self.assertEqual((self.reward, self.reported["cost_usd"]), (1, None))
        self.assertGreater(self.reported["n_input_tokens"], 0)
        self.assertIn("cost unknown", self.summary)

    def test_a_lost_ledger_is_not_a_free_run(self) -> None:
        self.play([SOLVE, bash("rm -rf /installed-agent/home/projects"), DONE])
        self.assertIsNone(self.reported["cost_usd"])

    def test_a_price_of_your_own_is_used(self) -> None:
        version = "since = 2020-01-01\ninput = 1\noutput = 2\ncache_read = 0.5\ncache_write = 0"
        (self.folder / "pricing.toml").write_text(f"[[models.unlisted.versions]]\n{version}")
        self.play([SOLVE, DONE], "--ak", f"home={self.folder}", model="anthropic/unlisted")
        self.assert_all_is_reported()

    def test_a_detached_process_outlives_crab(self) -> None:
        later = "while test -e /installed-agent/home/harbor.pid; do sleep 0.01; done; mv answer sum.txt"
        self.play([SOLVE, bash(f"mv sum.txt answer; setsid --fork timeout 20 sh -c '{later}' >/dev/null 2>&1"), DONE])
        self.assertEqual((self.reward, self.error), (1, None))


if __name__ == "__main__":
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_file():
        sys.exit(__doc__)
    ToyTask.crab = str(Path(sys.argv.pop(1)).resolve())
    unittest.main(verbosity=2)
