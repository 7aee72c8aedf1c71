#!/usr/bin/env python3
"""Runs `harbor run` with crab as the agent, then prints the job's score and cost.

Every other argument is Harbor's. Without --dataset or --path, the tasks are Terminal-Bench 2.0's.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

HERE = Path(__file__).resolve().parent


def summary(job: Path) -> str:
    """Harbor's own total takes an unknown cost for nothing; this one says when it is only a lower bound."""
    trials = [json.loads(path.read_text()) for path in job.glob("*/result.json")]
    if not trials:
        return "No trial has ended."
    reward, spent, unknown = 0.0, 0.0, 0
    for trial in trials:
        reward += ((trial["verifier_result"] or {}).get("rewards") or {}).get("reward", 0)
        for step in trial.get("step_results") or [trial]:
            if (result := step["agent_result"]) is None:
                continue
            if result["cost_usd"] is None:
                unknown += 1
                spent += (result["metadata"] or {}).get("at_least_usd") or 0
            else:
                spent += result["cost_usd"]
    errors = sum(trial["exception_info"] is not None for trial in trials)
    cost = f"${spent:.4f}"
    if unknown:
        cost = f"at least {cost} (runs whose cost is not fully known: {unknown})" if spent else "unknown"
    return f"Score {reward / len(trials):.3f} (trials: {len(trials)}, with an error: {errors}), cost {cost}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)
    parser.add_argument("-m", "--model", required=True, metavar="PROVIDER/MODEL")
    tasks = parser.add_mutually_exclusive_group()
    tasks.add_argument("-d", "--dataset", default="terminal-bench@2.0")
    tasks.add_argument("-p", "--path", help="a task, or a folder of tasks")
    parser.add_argument("-o", "--jobs-dir", type=Path, default=HERE.parents[1] / "target/harbor")
    parser.add_argument("--job-name", default=f"{datetime.now(UTC):%Y%m%d-%H%M%S}")
    args, others = parser.parse_known_args()

    command = [sys.executable, "-m", "harbor.cli.main", "run", "--agent", "crab_agent:Crab", "--model", args.model]
    command += ["--path", args.path] if args.path else ["--dataset", args.dataset]
    command += ["--jobs-dir", str(args.jobs_dir), "--job-name", args.job_name, *others]
    search_path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    status = subprocess.call(command, env={"HARBOR_TELEMETRY": "0", **os.environ, "PYTHONPATH": search_path})
    print(summary(args.jobs_dir / args.job_name))
    return status


if __name__ == "__main__":
    sys.exit(main())
