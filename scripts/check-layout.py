#!/usr/bin/env python3
"""Fails on an import cycle between the modules of a crate, or if the engine needs a client."""

import re
import subprocess
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = ["src", "engine/src", "formats/src"]
PURE_CRATES = ["sdp-engine", "sdp-formats"]
IMPURE = re.compile(
    "kafka|pulsar|eventhub|amqp|object_store|http|hyper|reqwest|axum|yaml|saphyr"
)
NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\bb?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""",
    re.DOTALL,
)
TOKEN = re.compile(r"\w+|::|\S")


def tokens_of(file: Path) -> list[str]:
    return TOKEN.findall(NOT_CODE.sub(" ", file.read_text()))


def first_names(tokens: list[str], at: int) -> Iterator[str]:
    """What a path names at this place: one name, or the first of each item in braces."""
    if tokens[at] != "{":
        yield tokens[at]
        return
    depth = 0
    for place in range(at, len(tokens)):
        depth += (tokens[place] == "{") - (tokens[place] == "}")
        if depth == 0:
            return
        if depth == 1 and tokens[place] in "{,":
            yield tokens[place + 1]


def names_from_root(tokens: list[str], file_depth: int) -> Iterator[str]:
    """The names that a file takes from its crate's root, by `crate` or by enough `super`."""
    braces: list[bool] = []
    for at, token in enumerate(tokens):
        if token == "{":
            braces.append(tokens[at - 2] == "mod")
        elif token == "}":
            braces.pop()
        elif token == "crate" and tokens[at + 1] == "::":
            yield from first_names(tokens, at + 2)
        elif token == "super" and tokens[at - 1] != "::":
            steps = 2 * (file_depth + sum(braces))
            if tokens[at : at + steps] == ["super", "::"] * (steps // 2):
                yield from first_names(tokens, at + steps)


def imports_in(folder: Path) -> dict[str, dict[str, Path]]:
    """For each top-level module, those that it imports, each with a file that does."""
    files = [
        it
        for it in sorted(folder.rglob("*.rs"))
        if it.parent != folder or it.stem != "lib"
    ]
    places = {file: file.relative_to(folder).with_suffix("").parts for file in files}
    owners = {place[0]: place[0] for place in places.values()}
    for module, names in re.findall(
        r"use (\w+)::([^;]*);", (folder / "lib.rs").read_text()
    ):
        owners = dict.fromkeys(re.findall(r"\w+", names), module) | owners
    imports: dict[str, dict[str, Path]] = {}
    for file, place in places.items():
        for name in names_from_root(tokens_of(file), len(place) - (place[-1] == "mod")):
            if owners.get(name, place[0]) != place[0]:
                imports.setdefault(place[0], {}).setdefault(owners[name], file)
    return imports


def cycles() -> Iterator[str]:
    for folder in SOURCE_FOLDERS:
        imports = imports_in(ROOT / folder)
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            steps = [
                f"  {imports[user][used].relative_to(ROOT)} imports {used}"
                for user, used in pairwise(cycle)
            ]
            yield "\n".join(
                [f"{folder} has an import cycle; move what is shared down:", *steps]
            )


def impure_dependencies() -> Iterator[str]:
    for crate in PURE_CRATES:
        command = [
            "cargo",
            "tree",
            "--locked",
            "--edges=normal",
            "--prefix=none",
            "-p",
            crate,
        ]
        tree = subprocess.check_output(command, cwd=ROOT, text=True)
        for name in sorted({line.split()[0] for line in tree.splitlines()}):
            if IMPURE.search(name):
                yield f"{crate} depends on {name}; brokers, HTTP and YAML belong in src/"


if __name__ == "__main__":
    sys.exit("\n".join([*cycles(), *impure_dependencies()]) or None)
