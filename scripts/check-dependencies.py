#!/usr/bin/env python3
"""Fails on a dependency that is unused, has an unknown licence, or gives the engine a client."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PERMISSIVE = {
    "0BSD", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "BSL-1.0", "CC0-1.0", "ISC", "MIT",
    "MIT-0", "Unicode-3.0", "Unlicense", "Zlib",
}  # fmt: skip
PURE_CRATES = ["sdp-engine", "sdp-formats"]
IMPURE = re.compile(
    "kafka|pulsar|eventhub|amqp|object_store|http|hyper|reqwest|axum|yaml|saphyr"
)


def cargo(*arguments: str) -> str:
    return subprocess.check_output(
        ["cargo", *arguments, "--locked"], cwd=ROOT, text=True
    )


def unused() -> Iterator[str]:
    members = json.loads(cargo("metadata", "--no-deps", "--format-version=1"))[
        "packages"
    ]
    for member in members:
        if member["name"] == "sdp-features":
            # It names its dependencies only for their features.
            continue
        text = {"dev": "", None: ""}
        for target in member["targets"]:
            folder = Path(target["src_path"]).parent
            source = "".join(file.read_text() for file in folder.rglob("*.rs"))
            text["dev"] += source
            text[None] += source if folder.name == "src" else ""
        for dependency in member["dependencies"]:
            name = dependency["name"].replace("-", "_")
            if not re.search(rf"\b{name}(::| as _;)", text[dependency["kind"]]):
                yield f"{member['manifest_path']}: nothing uses {dependency['name']}; remove it"


def is_permissive(expression: str) -> bool:
    """Each part that is joined by AND must offer a permissive choice."""
    parts = re.sub("[()]", "", expression).split(" AND ")
    choices = ({it.strip() for it in re.split(" OR |/", part)} for part in parts)
    return all(choice & PERMISSIVE for choice in choices)


def restrictive() -> Iterator[str]:
    tree = cargo(
        "tree", "--package=sdp-forwarder", "--all-features", "--edges=no-dev", "--prefix=none",
        "--format={p}|{l}|",
    )  # fmt: skip
    for package, licence in sorted(
        {tuple(it.split("|")[:2]) for it in tree.splitlines()}
    ):
        if not package.startswith("sdp-") and not is_permissive(licence):
            yield f"{package} has the licence `{licence}`; replace it, or allow that here"


def impure() -> Iterator[str]:
    for crate in PURE_CRATES:
        tree = cargo("tree", "--edges=normal", "--prefix=none", f"--package={crate}")
        for name in sorted({line.split()[0] for line in tree.splitlines()}):
            if IMPURE.search(name):
                yield f"{crate} depends on {name}; brokers, HTTP and YAML belong above it"


def main() -> int:
    faults = [*unused(), *restrictive(), *impure()]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
