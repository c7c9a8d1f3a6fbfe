#!/usr/bin/env python3
"""Runs check-layout.py on small crates, to show what it fails and what it lets pass."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).with_name("check-layout.py")
PACKAGE = '[package]\nname = "sample"\nedition = "2024"\n[workspace]\n'
FORBID = '[lints.rust]\nunsafe_code = "forbid"\n'


def check(sources: dict[str, str], lints: str = FORBID) -> str:
    """What the script says of a crate with these files under src/. It is empty if that passes."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Cargo.toml").write_text(PACKAGE + lints)
        for name, text in sources.items():
            file = Path(folder, "src", name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        command = [sys.executable, str(SCRIPT), folder]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (run.returncode != 0) == bool(run.stderr), run
    assert "Traceback" not in run.stderr, run.stderr
    return run.stderr


def with_b(text: str, root: str = "") -> str:
    """Checks a crate in which a.rs imports b.rs, and b.rs also has this text."""
    return check(
        {
            "lib.rs": f"mod a; mod b; {root}",
            "a.rs": "use crate::b::B; pub struct A(B); pub const fn make() {}",
            "b.rs": f"pub struct B; {text}",
        }
    )


class Cycles(unittest.TestCase):
    def test_every_way_to_name_an_item_closes_a_cycle(self) -> None:
        for text, root in [
            ("use crate::a::A;", ""),
            ("use super::{a::{self, A as Other}};", ""),
            ("fn f() { crate::a::make() }", ""),
            ("use crate::a; fn f(_: *const a::A) {}", ""),
            ("use crate::a::*; fn f() { None.map(make); }", ""),
            ("fn f() -> S { S { ..crate::a::make() } }", ""),
            ("use crate::Renamed;", "pub use a::A as Renamed;"),
            ("use crate::A;", "pub use self::a::*;"),
            ("use super::*; fn f(_: A) {}", "use a::A;"),
            ("pub use crate::a::A; fn f(_: A) {}", ""),
            ("#[cfg(test)] mod tests { use super::super::a::A; }", ""),
            ("const Q: char = '\"'; fn f<'a>(_: &'a crate::a::A) {}", ""),
        ]:
            with self.subTest(text):
                report = with_b(text, root)
                self.assertIn("src/a.rs takes B from b.rs", report)
                self.assertRegex(report, "src/b.rs takes (A|make) from a.rs")

    def test_what_names_no_item_closes_none(self) -> None:
        for text in [
            "// crate::a::A",
            'const TEXT: &str = r#"" crate::a::A"#;',
            "use crate::a::*; fn f(b: B) { b.make() }",
            "use other::a::A;",
            "use crate::a::*; struct A; fn f(_: A) {}",
        ]:
            with self.subTest(text):
                self.assertEqual(with_b(text), "")

    def test_a_long_cycle_through_folders_is_found(self) -> None:
        report = check(
            {
                "lib.rs": 'mod one; #[path = "elsewhere.rs"] mod three;',
                "one/mod.rs": "mod two; pub struct One(two::Two);",
                "one/two.rs": "pub struct Two(crate::three::Three);",
                "elsewhere.rs": "pub struct Three(crate::one::One);",
            }
        )
        self.assertEqual(report.count(" takes "), 3, report)

    def test_a_child_may_import_its_parent_until_the_parent_imports_it(self) -> None:
        child = "use super::Parent; pub struct Part; impl Parent { fn f() {} }"
        parent = "mod child; pub use child::Part; pub struct Parent"
        self.assertEqual(check({"lib.rs": f"{parent};", "child.rs": child}), "")
        report = check({"lib.rs": f"{parent}(Part);", "child.rs": child})
        self.assertIn("src/lib.rs takes Part from child.rs", report)


class Unsafe(unittest.TestCase):
    BLOCK = "fn f() { unsafe {} }"

    def test_it_fails_outside_the_listed_places(self) -> None:
        report = check({"lib.rs": "mod stray;", "stray.rs": self.BLOCK}, lints="")
        self.assertIn("src/stray.rs has `unsafe`", report)

    def test_it_passes_in_a_listed_place(self) -> None:
        sources = {"lib.rs": "mod cli;", "cli.rs": self.BLOCK}
        self.assertEqual(check(sources, lints=""), "")

    def test_the_word_may_stand_in_comments_and_text(self) -> None:
        self.assertEqual(check({"lib.rs": 'const A: &str = "unsafe"; // unsafe'}), "")

    def test_a_crate_that_needs_none_must_forbid_it(self) -> None:
        self.assertIn("forbid it", check({"lib.rs": ""}, lints=""))


if __name__ == "__main__":
    unittest.main()
