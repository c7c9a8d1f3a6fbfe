#!/usr/bin/env python3
"""Fails on a link in the manual, or a mention of it elsewhere, that leads to no file or heading."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)\s]+)\)")
MENTION = re.compile(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?")


def prose(page: Path) -> str:
    return FENCED.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def leads_somewhere(target: Path, anchor: str) -> bool:
    return target.exists() and (not anchor or anchor in anchors(target))


def files_with(text: str) -> list[str]:
    command = ["git", "grep", "-I", "--files-with-matches", "--fixed-strings", text]
    return subprocess.check_output(command, cwd=ROOT, text=True).splitlines()


def broken() -> Iterator[tuple[str, str]]:
    for name in files_with("]("):
        if name.endswith(".md"):
            page = ROOT / name
            for link in LINK.findall(prose(page)):
                path, _, anchor = link.partition("#")
                if not leads_somewhere(page.parent / path if path else page, anchor):
                    yield name, link
    for name in files_with("docs/"):
        if not name.endswith(".md"):
            for mention in MENTION.findall((ROOT / name).read_text()):
                path, _, anchor = mention.partition("#")
                if not leads_somewhere(ROOT / path, anchor):
                    yield name, mention


def main() -> int:
    faults = sorted(set(broken()))
    for name, link in faults:
        print(f"{name}: {link} leads to no file or heading", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
