"""crab as an agent of Harbor, the harness that runs Terminal-Bench. See README.md."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import ssl
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

import certifi
from harbor.agents.installed import base
from harbor.agents.options import Cli, InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import Field

PRESETS = Path(__file__).resolve().parents[2] / "src/config/presets.toml"
INSTALLED = "/installed-agent"
CRAB = f"{INSTALLED}/crab"
# The store holds copies of the task's files, so it stays out of the logs that Harbor downloads.
HOME = f"{INSTALLED}/home"
PID_FILE = f"{HOME}/harbor.pid"
STOP_SECONDS = 10
REPORT_SECONDS = 60
# Some tasks are graded on a server that the agent has left running.
SYSTEM = "Your jobs end with your turn. Start anything that must go on running with `setsid --fork`, and redirect its output."


class CrabOptions(InstalledAgentOptions):
    binary: str = Field(default="crab", description="The crab to upload: a path, or a name on PATH.")
    home: Path | None = Field(default=None, description="A folder whose config.toml and pricing.toml crab is given.")
    effort: Annotated[str | None, Cli("--effort")] = Field(default=None, description="How hard the model should reason.")
    budget: Annotated[float | None, Cli("--budget")] = Field(default=None, description="Dollars after which a task is stopped.")
    max_steps: Annotated[int | None, Cli("--max-steps")] = Field(default=None, description="Replies after which a task is stopped.")

    def binary_path(self) -> Path:
        found = shutil.which(os.path.expanduser(self.binary))
        if found is None:
            raise ValueError(f"`{self.binary}` is not a program here; name a Linux build of crab with --ak binary=PATH")
        return Path(found)

    def settings(self) -> list[Path]:
        if self.home is None:
            return []
        found = [path for name in ("config.toml", "pricing.toml") if (path := self.home.expanduser() / name).is_file()]
        if not found:
            raise ValueError(f"{self.home} has neither config.toml nor pricing.toml")
        return found


def variables_of(provider: str, settings: list[Path]) -> list[str]:
    """The variables from which crab reads this provider's key and address."""
    config = next((tomllib.loads(path.read_text()) for path in settings if path.name == "config.toml"), {})
    own = config.get("providers", {}).get(provider, {})
    table = tomllib.loads(PRESETS.read_text()).get(own.get("preset", provider), {}) | own
    cloud = table.get("cloud", {})
    named = [table.get("api_key_env"), table.get("headers_env"), table.get("gateway", {}).get("env"), cloud.get("host_env")]
    named += cloud.get("env", {}).values()
    return [name for names in named if names for name in ([names] if isinstance(names, str) else names)]


class Crab(base.BaseInstalledAgent):
    options_model = CrabOptions
    options: CrabOptions
    # Harbor retries or discounts a trial by its kind of error. Progress on stderr quotes the model's
    # commands and errors that were retried, so only crab's own error line is matched.
    ERROR_PATTERNS: ClassVar[list[base.ErrorPattern]] = [
        base.ErrorPattern(r"(?m)^error: (HTTP 40[13]|no API key)\b", base.AgentAuthenticationError),
        base.ErrorPattern(r"(?m)^error: cannot connect\b", base.NetworkConnectionError),
        base.ErrorPattern(r"(?m)^error: HTTP 404\b", base.ModelNotFoundError),
        base.ErrorPattern(r"(?m)^error: HTTP 429\b", base.ApiRateLimitError),
        base.ErrorPattern(r"(?m)^error: HTTP 5\d\d\b", base.ApiInternalServerError),
    ]

    @staticmethod
    def name() -> str:
        return "crab"

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None, env: Mapping[str, str] | None = None) -> None:
        """Fails for a wrong path before any image is built."""
        options = cls.parse_options(kwargs, env)
        assert isinstance(options, CrabOptions)
        options.settings()
        if not options.skip_install:
            options.binary_path()

    def get_version_command(self) -> str:
        return f"{CRAB} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    async def install(self, environment: BaseEnvironment) -> None:
        await self.ensure_system_dependencies(environment, ("bash",))
        await environment.upload_file(self.options.binary_path(), CRAB)
        started = await environment.exec(f"chmod 755 {CRAB} && {CRAB} --version", user="root")
        if started.return_code != 0:
            raise RuntimeError(
                "crab does not start in this image. It needs the image's processor, and a glibc no older than the one "
                f"that it was linked with; see benches/harbor/README.md. {started.stdout or ''}{started.stderr or ''}"
            )
        # crab trusts the system's certificates, and a bare image has none.
        if (await environment.exec("test -s /etc/ssl/certs/ca-certificates.crt || test -s /etc/pki/tls/certs/ca-bundle.crt")).return_code:
            await environment.upload_file(ssl.get_default_verify_paths().cafile or certifi.where(), f"{INSTALLED}/certificates.pem")
            await self.exec_as_root(environment, f"chmod 644 {INSTALLED}/certificates.pem")

    async def configure(self, environment: BaseEnvironment) -> None:
        await self.exec_as_root(environment, f"mkdir -p {HOME} && chmod 777 {HOME}")
        for path in self.options.settings():
            await self._upload_config_text(environment, content=path.read_text(), remote_path=f"{HOME}/{path.name}", filename=path.name)

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        if not self.model_name or "/" not in self.model_name:
            raise ValueError("name the model as PROVIDER/MODEL")
        names = variables_of(self.model_name.partition("/")[0], self.options.settings())
        variables = {name: value for name in names if (value := self._get_env(name))}
        logs = shlex.quote(str(self.environment_logs_dir))
        instruction = self.render_instruction(instruction)
        # On stdin, an instruction cannot be taken for an option, and no `pkill -f` of the model's matches crab by it.
        await self._upload_config_text(environment, content=instruction, remote_path=f"{HOME}/instruction.md", filename="instruction.md")
        run = shlex.join([CRAB, "run", "--mode", "auto", "--json", "--model", self.model_name, "--system", SYSTEM])
        command = f"""
            if [ -f {INSTALLED}/certificates.pem ]; then export SSL_CERT_FILE="${{SSL_CERT_FILE:-{INSTALLED}/certificates.pem}}"; fi
            sh -c 'echo $$ >{PID_FILE}; exec "$@"' sh {run} {self.build_cli_flags()} \\
                <{HOME}/instruction.md >{logs}/crab.jsonl 2>{logs}/crab.txt
            status=$?
            rm -f {PID_FILE}
            tail -n 20 {logs}/crab.txt >&2
            exit $status
        """
        try:
            await self.exec_as_agent(environment, command, env={**variables, "CRAB_HOME": HOME})
        finally:
            await self.stop_and_report(environment, logs)

    async def stop_and_report(self, environment: BaseEnvironment, logs: str) -> None:
        """At a timeout Harbor only stops waiting, and crab would go on spending while the task is graded."""
        command = f"""
            if pid=$(cat {PID_FILE} 2>/dev/null) && kill "$pid"; then
                for _ in $(seq {STOP_SECONDS * 10}); do kill -0 "$pid" && sleep 0.1 || break; done
                kill -0 "$pid" && kill -9 "$pid"
            fi
            rm -f {PID_FILE}
            {CRAB} metrics --all --json >{logs}/metrics.json
            status=$?
            mkdir -p {logs}/sessions && cp {HOME}/projects/*/sessions/*.jsonl {logs}/sessions
            cp {HOME}/projects/*/metrics.sqlite* {logs}
            chmod -R a+rX {logs}
            # The next step of a task is counted afresh.
            rm -rf {HOME}/projects
            exit $status
        """
        try:
            await self.exec_as_agent(environment, command, env={"CRAB_HOME": HOME}, cwd="/", timeout_sec=REPORT_SECONDS)
        except (RuntimeError, OSError) as error:
            self.logger.warning("crab's cost is unknown, since its ledger was not read: %s", error)

    def populate_context_post_run(self, context: AgentContext) -> None:
        try:
            report = json.loads((self.logs_dir / "metrics.json").read_text())
            calls_sent = (self.logs_dir / "crab.jsonl").read_bytes().count(b'"type":"call_start"')
        except (OSError, ValueError):
            return
        total = report["total"]
        if total["calls"] < calls_sent:
            self.logger.warning("crab's cost is unknown, since its ledger has lost calls")
            return
        context.n_input_tokens = total["prompt_tokens"]
        context.n_cache_tokens = total["cache_read"]
        context.n_output_tokens = total["completion_tokens"]
        # The ledger's sum leaves out the calls that have no price, so with one of those it is not the cost.
        context.cost_usd = None if total["unpriced_calls"] else total["cost_usd"]
        context.metadata = {"at_least_usd": total.get("at_least_usd") or total["cost_usd"], "unpriced": report["unpriced"]}
