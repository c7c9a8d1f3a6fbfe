"""Finds which files of a Rust crate import which, from the source alone.

A file imports another if a `use` line or a path in its code names an item that the other defines.
Names are followed through re-exports, renames and globs to the file with the definition. So these
are no imports by themselves: `mod child;`, a `pub use`, and a `use` of a module or of a glob. What
the file's code then names through them is one.

Tests and files of `impl` blocks get no exemption. They import their parent, which is a cycle only
if the parent names something of theirs. A method call names no item, and so is not seen.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ItemPath = tuple[str, ...]

LEXEME = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?\*/)
      | \b[bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
      | [bc]?"(?:\\.|[^"\\])*"
      | b?'(?:\\.[^']*|[^'\\])'
      | '?\w+ | :: | \S""",
    re.DOTALL | re.VERBOSE,
)
DEFINERS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}


def tokens_of(file: Path) -> list[str]:
    """Without the comments. A literal is one token, with its quotes."""
    return [it[0] for it in LEXEME.finditer(file.read_text()) if not it["comment"]]


@dataclass(eq=False)
class Module:
    file: Path
    parent: "Module | None"
    children: dict[str, "Module"] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    # What the `use` lines bring in, by the name that it has here.
    aliases: dict[str, list[ItemPath]] = field(default_factory=dict)
    globs: list[ItemPath] = field(default_factory=list)
    # The paths in its code, and in those `use` lines that are not re-exports.
    named: set[ItemPath] = field(default_factory=set)

    def with_descendants(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.with_descendants()


@dataclass(frozen=True)
class Item:
    file: Path
    name: str


def use_leaves(tokens: list[str]) -> Iterator[tuple[ItemPath, str]]:
    """Each path in the tree of one `use`, with the name that it gets. A glob's name is `*`."""
    prefixes: list[ItemPath] = [()]
    path: ItemPath = ()
    name = ""
    for before, token in zip(["", *tokens], [*tokens, ","]):
        if token == "{":
            prefixes.append(path)
            name = ""
        elif token in ",}":
            if name:
                yield path, name
            if token == "}":
                prefixes.pop()
            path, name = prefixes[-1], ""
        elif before == "as" or token == "*":
            name = token
        elif token == "self" and path:
            name = path[-1]
        elif token != "as" and (token != "::" or not path):
            path, name = (*path, token), token


def path_at(tokens: list[str], at: int) -> ItemPath:
    end = at + 1
    while tokens[end : end + 1] == ["::"] and tokens[end + 1].isidentifier():
        end += 2
    return tuple(tokens[at:end:2])


def closing_brace(tokens: list[str], opening: int) -> int:
    depth = 0
    for at in range(opening, len(tokens)):
        depth += (tokens[at] == "{") - (tokens[at] == "}")
        if depth == 0:
            return at
    return len(tokens)


def load(file: Path, folder: Path, parent: Module | None = None) -> Module:
    """Reads a file, and the files of its child modules, which are in `folder`."""
    return parse(tokens_of(file), Module(file, parent), folder)


def load_child(parent: Module, name: str, folder: Path, given: str | None) -> Module:
    """`given` is the value of a `path` attribute."""
    if given:
        file = (parent.file.parent / given).resolve()
        return load(file, file.parent, parent)
    file = folder / f"{name}.rs"
    file = file if file.exists() else folder / name / "mod.rs"
    return load(file, folder / name, parent)


def parse(tokens: list[str], module: Module, folder: Path) -> Module:
    at, depth, given_path = 0, 0, None
    while at < len(tokens):
        before = tokens[at - 1] if at else ""
        token, after, third = [*tokens[at : at + 3], "", ""][:3]
        if (before, token, after) == ("[", "path", "="):
            given_path = third.strip('"')
        elif token == "mod" and third == ";":
            module.children[after] = load_child(module, after, folder, given_path)
            at, given_path = at + 2, None
        elif token == "mod" and third == "{":
            end = closing_brace(tokens, at + 2)
            inline = Module(module.file, module)
            module.children[after] = parse(tokens[at + 3 : end], inline, folder / after)
            at = end
        elif token == "use" and after != "<":
            end = tokens.index(";", at)
            is_reexport = before in ("pub", ")")
            for path, name in use_leaves(tokens[at + 1 : end]):
                if name == "*":
                    module.globs.append(path)
                    continue
                module.aliases.setdefault(name, []).append(path)
                if not is_reexport:
                    module.named.add(path)
            at = end
        elif token in ("{", "}"):
            depth += 1 if token == "{" else -1
        elif before in DEFINERS and token not in DEFINERS and is_definition(tokens, at):
            if depth == 0:
                module.defined.add(token)
        elif token.isidentifier() and starts_path(tokens, at):
            module.named.add(path_at(tokens, at))
        at += 1
    return module


def is_definition(tokens: list[str], at: int) -> bool:
    """`*const Name` and `&raw const name` define nothing."""
    return tokens[at].isidentifier() and tokens[at - 2 : at - 1] not in (["*"], ["raw"])


def starts_path(tokens: list[str], at: int) -> bool:
    """Not a field, a method, a parameter or the rest of a path. After `..` comes a value."""
    before = tokens[max(at - 2, 0) : at]
    is_member = before[-1:] == ["."] and before != [".", "."]
    is_label = tokens[at + 1 : at + 2] == [":"]
    return not is_member and not is_label and before[-1:] != ["::"]


def resolve(
    module: Module, path: ItemPath, visiting: frozenset[tuple[Module, str]]
) -> set[Module | Item]:
    """What the path names in this crate. A module and a function may share a name."""
    found: set[Module | Item] = {module}
    for name in path:
        modules = [it for it in found if isinstance(it, Module)]
        if not modules:
            # The rest is a variant or an associated item.
            break
        found = {it for place in modules for it in look_up(place, name, visiting)}
    return found


def look_up(
    module: Module, name: str, visiting: frozenset[tuple[Module, str]]
) -> set[Module | Item]:
    if name == "self":
        return {module}
    if name == "super":
        return {module.parent} if module.parent else set()
    if name == "crate":
        return look_up(module.parent, name, visiting) if module.parent else {module}
    found: set[Module | Item] = set()
    if name in module.children:
        found.add(module.children[name])
    if name in module.defined:
        found.add(Item(module.file, name))
    if (module, name) in visiting:
        return found
    visiting |= {(module, name)}
    for path in module.aliases.get(name, []):
        found |= resolve(module, path, visiting)
    if found or name in module.aliases:
        return found
    for glob in module.globs:
        # A glob's own path is not looked up through that glob.
        for source in resolve(module, glob, visiting) if glob[0] != name else ():
            if isinstance(source, Module):
                found |= look_up(source, name, visiting)
    return found


def imports_of(crate_root: Path) -> dict[Path, dict[Path, set[str]]]:
    """For each file of the crate, the files that it imports, and the names taken from each."""
    imports: dict[Path, dict[Path, set[str]]] = {}
    for module in load(crate_root, crate_root.parent).with_descendants():
        of_file = imports.setdefault(module.file, {})
        for path in module.named:
            for item in resolve(module, path, frozenset()):
                if isinstance(item, Item) and item.file != module.file:
                    of_file.setdefault(item.file, set()).add(item.name)
    return imports
