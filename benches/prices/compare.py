#!/usr/bin/env python3
"""Prints how crab's price table differs from a public catalogue, which is read offline from its package.

    pip install --requirement benches/prices/requirements.txt
    benches/prices/compare.py [TABLE.toml]

    pip install --no-deps litellm
    benches/prices/compare.py --catalogue litellm

genai-prices has past prices, so every period is compared; litellm has only today's. Rates are dollars
per million tokens, with cache writes all-in. The hours of a window, and service modes, are not compared.
The exit status is 1 if a rate disagrees. Catalogues have mistakes too, so check a second before you edit.
"""

from __future__ import annotations

import argparse
import json
import re
import signal
import sys
import tomllib
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from importlib import metadata
from pathlib import Path
from typing import Any

from genai_prices import data, types

Table = dict[str, Any]
# For each kind of token, its rate from each size of prompt upwards.
Rates = dict[str, dict[int, Decimal]]

BUILT_IN = Path(__file__).resolve().parents[2] / "pricing.default.toml"
WRITES = ("cache_write", "cache_write_long")
KINDS = ("input", "output", "cache_read", *WRITES)
DATED = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d)$")
NOT_FOR_CODE = re.compile(r"audio|realtime|image|embedding|moderation|search|transcribe|tts|whisper|ft[:-]|/")


class GenaiPrices:
    package = "genai-prices"
    # Google comes last, since it also lists the models that it resells.
    makers = ("anthropic", "openai", "deepseek", "moonshotai", "x-ai", "zai", "mistral", "google")
    fields = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")

    def __init__(self) -> None:
        self.models = {provider.id: provider.models for provider in data.providers}

    def find(self, name: str) -> types.ModelInfo | None:
        host, slash, hosted = name.partition("/")
        providers, name = ((host,), hosted) if slash else (self.makers, name)
        return next((model for provider in providers for model in self.models.get(provider, []) if model.is_match(name)), None)

    def names(self) -> Iterator[str]:
        for model in self.models["anthropic"] + self.models["openai"]:
            yield model.id
            clauses = model.match.or_ if isinstance(model.match, types.ClauseOr) else []
            spellings = [clause.equals for clause in clauses if isinstance(clause, types.ClauseEquals)]
            yield from (name for name in spellings if DATED.sub("", name) == model.id != name)

    def days(self, name: str, changes: list[date]) -> list[date]:
        """A day in each period of either side: the one after a change, since the catalogue does not give its hour."""
        model = self.find(name)
        prices = model.prices if model and isinstance(model.prices, list) else []
        theirs = [price.constraint.start_date for price in prices if isinstance(price.constraint, types.StartDateConstraint)]
        return sorted({day + timedelta(days=1) for day in changes + theirs})

    def rates(self, name: str, at: datetime) -> Rates:
        model = self.find(name)
        prices = model.get_prices(at) if model else None
        rates: Rates = {}
        for kind, field in zip(KINDS, self.fields, strict=True):
            price = getattr(prices, field, None)
            if isinstance(price, types.TieredPrices):
                rates[kind] = {0: price.base} | {tier.start + 1: tier.price for tier in price.tiers}
            elif price:
                rates[kind] = {0: price}
        return rates


class LiteLLM:
    package = "litellm"
    prefixes = ("", "deepseek/", "moonshot/", "gemini/", "xai/", "zai/", "dashscope/", "mistral/")
    fields = (
        "input_cost_per_token",
        "output_cost_per_token",
        "cache_read_input_token_cost",
        "cache_creation_input_token_cost",
        r"cache_creation_input_token_cost_above_\d+hr",
    )

    def __init__(self) -> None:
        # Importing litellm would fetch the catalogue from the network.
        path = metadata.distribution(self.package).locate_file("litellm/model_prices_and_context_window_backup.json")
        self.models: dict[str, Table] = json.loads(path.read_text(), parse_float=Decimal)

    def names(self) -> Iterator[str]:
        for name, model in self.models.items():
            if model.get("litellm_provider") in ("anthropic", "openai") and model.get("mode") in ("chat", "responses"):
                yield name

    def days(self, name: str, changes: list[date]) -> list[date]:
        return [datetime.now(UTC).date()]

    def rates(self, name: str, at: datetime) -> Rates:
        model = next((self.models[prefix + name] for prefix in self.prefixes if prefix + name in self.models), {})
        rates: Rates = {}
        for kind, field in zip(KINDS, self.fields, strict=True):
            for key, price in model.items():
                if price and (match := re.fullmatch(field + r"(?:_above_(\d+)k_tokens)?", key)):
                    size = int(match[1]) * 1000 + 1 if match[1] else 0
                    rates.setdefault(kind, {})[size] = round(Decimal(price) * 1_000_000, 9)
        return rates


Catalogue = GenaiPrices | LiteLLM


def since(version: Table) -> datetime:
    moment = datetime.fromisoformat(str(version["since"]))
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def stated(fields: Table, base: dict[str, Decimal]) -> dict[str, Decimal]:
    """The rates of a version, window or tier over those that it inherits, with writes as surcharges."""
    rates = base | {kind: Decimal(fields[kind]) for kind in KINDS if kind in fields}
    return rates | {kind: fields[f"{kind}_listed"] - rates["input"] for kind in WRITES if f"{kind}_listed" in fields}


def own_rates(version: Table, window: Table) -> Rates:
    base = stated(window, stated(version, {}))
    rates: Rates = {}
    tiers: dict[int, Table] = {0: {}} | {tier["above"] + 1: tier for tier in version.get("tiers", [])}
    for size, tier in tiers.items():
        in_force = stated(tier, base)
        for kind, rate in in_force.items():
            rates.setdefault(kind, {})[size] = rate + (in_force["input"] if kind in WRITES else 0)
    return rates


def rate_at(steps: dict[int, Decimal], prompt: int) -> str:
    reached = [size for size in steps if size <= prompt]
    return f"{steps[max(reached)].normalize():f}" if reached else "none"


def differences(ours: Rates, theirs: Rates) -> Iterator[str]:
    for kind, their_steps in theirs.items():
        our_steps = ours.get(kind, {})
        for size in sorted(our_steps.keys() | their_steps.keys()):
            our_rate, their_rate = rate_at(our_steps, size), rate_at(their_steps, size)
            if our_rate != their_rate:
                tier = f" above {size - 1:,}" if size else ""
                yield f"{kind}{tier} is {our_rate}, not {their_rate}"


def disagreements(name: str, versions: list[Table], catalogue: Catalogue) -> Iterator[str]:
    for day in catalogue.days(name, [since(version).date() for version in versions]):
        at = datetime.combine(day, time(12), UTC)
        version = max((version for version in versions if since(version) <= at), key=since, default=None)
        theirs = catalogue.rates(name, at)
        # A catalogue may list either the peak or the off-peak rates.
        windows: list[Table] = [{}, *version.get("windows", [])] if version else []
        choices = [own_rates(version or {}, window) for window in windows] or [{}]
        if found := min((list(differences(ours, theirs)) for ours in choices), key=len):
            when = "at first" if day.year == 1970 else f"on {day}"
            yield f"{name} {when}: {'; '.join(found) if version else 'crab has no price yet'}"


def show(title: str, lines: list[str]) -> None:
    print(f"{title}: {len(lines)}", *lines, sep="\n  ")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", nargs="?", type=Path, default=BUILT_IN)
    parser.add_argument("--catalogue", choices=[GenaiPrices.package, LiteLLM.package], default=GenaiPrices.package)
    args = parser.parse_args()
    try:
        entries: dict[str, Table] = tomllib.loads(args.table.read_text(), parse_float=Decimal).get("models", {})
        catalogue: Catalogue = LiteLLM() if args.catalogue == LiteLLM.package else GenaiPrices()
    except (OSError, tomllib.TOMLDecodeError, metadata.PackageNotFoundError) as error:
        parser.error(str(error))

    wrong, unlisted, known = [], [], set()
    for entry, fields in entries.items():
        names = [entry, *fields.get("aliases", [])]
        known.update(names)
        if listed := next((name for name in names if catalogue.rates(name, datetime.now(UTC))), None):
            wrong += list(disagreements(listed, fields.get("versions", []), catalogue))
        else:
            unlisted.append(entry)
    lacking = sorted({name for name in catalogue.names() if name not in known and not NOT_FOR_CODE.search(name)})
    dated = [name for name in lacking if DATED.sub("", name) in known]

    print(f"{len(entries)} entries of {args.table.name} against {catalogue.package} {metadata.version(catalogue.package)}")
    show("Rates that disagree, with crab's first", wrong)
    show("Entries that the catalogue lacks", unlisted)
    show("Dated names of crab's models that crab lacks", dated)
    show("Anthropic's and OpenAI's models that crab lacks", [name for name in lacking if name not in dated])
    return 1 if wrong else 0


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.exit(main())
