"""A Harbor environment for the self-test, where there is no Docker.

It builds no image: commands get this machine's programs, read-only, and its network. It is not for real tasks.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult

FROM_HOST = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/passwd")


class Bubblewrap(BaseEnvironment):
    @staticmethod
    def type() -> str:
        return "bubblewrap"

    def _validate_definition(self) -> None:
        if not shutil.which("bwrap"):
            raise FileNotFoundError("bwrap is not on PATH")

    async def start(self, force_build: bool) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="crab-harbor-"))
        self.processes: list[asyncio.subprocess.Process] = []
        for folder in ("app", "root", "tmp", "logs/agent", "logs/verifier", "logs/artifacts"):
            (self.root / folder).mkdir(parents=True)

    async def stop(self, delete: bool) -> None:
        for process in self.processes:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if delete:
            shutil.rmtree(self.root)

    def inside(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        shutil.copy(source_path, self.inside(target_path))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        shutil.copytree(source_dir, self.inside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        shutil.copy(self.inside(source_path), target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        shutil.copytree(self.inside(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        """As with `docker exec`, the command goes on if its caller stops waiting."""
        mounts = [word for path in FROM_HOST for word in ("--ro-bind-try", path, path)]
        process = await asyncio.create_subprocess_exec(
            *(shutil.which("bwrap") or "bwrap", "--bind", str(self.root), "/", *mounts, "--dev", "/dev", "--ro-bind", "/proc", "/proc"),
            *("--chdir", cwd or "/app", "bash", "-c", command),
            env={"PATH": "/usr/bin:/bin", "HOME": "/root", **(self._merge_env(env) or {})},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        self.processes.append(process)
        stdout, stderr = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(stdout=stdout.decode(errors="replace"), stderr=stderr.decode(errors="replace"), return_code=await process.wait())
