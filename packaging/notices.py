#!/usr/bin/env python3
"""Prints the licences and notices of all that is linked into the packaged binary."""

import json
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOTICE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
# The C libraries within crates. Zstandard is taken under the BSD one of its two licences.
BUNDLED = {
    "libz-sys": ["src/zlib/LICENSE"],
    "lz4-sys": ["liblz4/lib/LICENSE"],
    "openssl-src": ["openssl/LICENSE.txt"],
    "rdkafka-sys": ["librdkafka/LICENSES.txt"],
    "sasl2-sys": ["sasl2/COPYING"],
    "zstd-sys": ["zstd/LICENSE"],
}
RULE = "=" * 79


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked", "--features=vendored"]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def linked_packages() -> list[dict[str, Any]]:
    tree = cargo(
        "tree",
        "--package=sdp-forwarder",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
    )
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    target = f"--filter-platform={platform.machine()}-unknown-linux-gnu"
    packages = json.loads(cargo("metadata", "--format-version=1", target))["packages"]
    return [
        it
        for it in packages
        if it["source"]
        and ((it["name"], "v" + it["version"]) in linked or it["name"] in BUNDLED)
    ]


def texts_of(package: dict[str, Any]) -> list[str]:
    folder = Path(package["manifest_path"]).parent
    files = sorted(
        it for it in folder.iterdir() if it.is_file() and NOTICE.match(it.name)
    )
    files += [folder / it for it in BUNDLED.get(package["name"], [])]
    return [file.read_text(errors="replace").strip() for file in files]


def main() -> None:
    print(
        "sdp-forwarder contains the Rust standard library (MIT OR Apache-2.0) and these."
    )
    print(
        "Where one brings no text of its licence, that is the same as another's below.\n"
    )
    holders: dict[str, list[str]] = {}
    for package in linked_packages():
        name, authors = (
            f"{package['name']} {package['version']}",
            ", ".join(package["authors"]),
        )
        texts = texts_of(package)
        print(
            f"{name}: {package['license']}"
            + ("" if texts else f"; by {authors or 'its authors'}")
        )
        for text in texts:
            holders.setdefault(text, []).append(name)
    for text, names in holders.items():
        print(f"\n{RULE}\n{', '.join(names)}\n{RULE}\n\n{text}")


if __name__ == "__main__":
    main()
