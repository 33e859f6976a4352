"""Every link in a Markdown file, and every mention of a page in another file, leads somewhere."""

import re
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
MENTION = re.compile(r"\b(?:docs/[\w-]+|README|CHANGELOG)\.md(?:#[\w-]+)?")


def project_files(root):
    """All that .gitignore does not name. It does not ask git, which a source archive lacks."""
    ignored = [line.rstrip("/") for line in ["/.git", *(root / ".gitignore").read_text().split()]]

    def walk(folder):
        for path in folder.iterdir():
            names = (path.name, f"/{path.relative_to(root)}")
            if not any(fnmatch(name, pattern) for name in names for pattern in ignored):
                yield path
                if path.is_dir():
                    yield from walk(path)

    return {root, *walk(root)}


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them: lower case, no punctuation, hyphens for spaces, repeats numbered."""
    found = set()
    tokens = parse(page)
    for opening, inline in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(t.content for t in inline.children if t.type in ("text", "code_inline"))
            plain = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            anchor, repeats = plain, 0
            while anchor in found:
                repeats += 1
                anchor = f"{plain}-{repeats}"
            found.add(anchor)
    return found


def links(page):
    for token in parse(page):
        for child in token.children or []:
            if child.type in ("link_open", "image"):
                yield child.attrs.get("href", child.attrs.get("src"))


def references(root, files):
    """Yields the file that refers, the folder that the reference starts from, and its text."""
    for path in sorted(files):
        if path.suffix == ".md":
            yield from ((path, path.parent, link) for link in links(path))
        elif path.is_file() and path != Path(__file__).resolve():
            text = path.read_text(errors="replace")
            yield from ((path, root, mention) for mention in MENTION.findall(text))


def broken_references(root):
    files = project_files(root)
    headings = {path: anchors(path) for path in files if path.suffix == ".md"}
    broken = []
    for source, folder, text in references(root, files):
        url = urlsplit(text)
        if url.scheme or url.netloc:
            continue
        target = (folder / unquote(url.path)).resolve() if url.path else source
        anchor = unquote(url.fragment)
        if target not in files or (anchor and anchor not in headings.get(target, ())):
            broken.append(f"{source.relative_to(root)}: {text}")
    return broken


def test_no_reference_is_broken():
    assert ROOT / "docs/tutorial.md" in project_files(ROOT)
    broken = broken_references(ROOT)
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("file", "text", "is_broken"),
    [
        ("README.md", "[a](docs/a.md#the-deb-and-out_dtype) [b](docs/a.md#twice-1)", False),
        ("README.md", "[a](docs) [b](https://example.com/x.md) `[c](no.md)`", False),
        ("README.md", "[a](docs/b.md)", True),
        ("README.md", "![a](docs/a.svg)", True),
        ("README.md", "[a](docs/a.md#twice-2)", True),
        ("README.md", "[a](docs/a.md#comment)", True),
        ("README.md", "[a](#twice)", True),
        ("README.md", "[a](build/made.txt)", True),
        ("README.md", "| a |\n| - |\n| [a][b] |\n\n[b]: no.md", True),
        ("main.cc", 'Fail("see docs/a.md#twice.");', False),
        ("main.cc", 'Fail("see docs/a.md#thrice.");', True),
        ("unit.service", "# See docs/b.md", True),
    ],
)
def test_it_tells_broken_references_from_good_ones(tmp_path, file, text, is_broken):
    page = "# The .deb, and `out_dtype`\n## Twice\n## Twice\n```sh\n# comment\n```\n"
    files = {".gitignore": "/build/", "build/made.txt": "", "docs/a.md": page, file: text}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    assert len(broken_references(tmp_path.resolve())) == is_broken
