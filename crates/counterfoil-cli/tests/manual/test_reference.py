"""The manual names what exists, all of it, and nothing else."""

import functools
import os
import re
import shlex

import pytest
from pages import BINARY, DOCS, PAGES, ROOT, blocks, ok, prose, run

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
# Those of cargo, docker and the scripts.
OTHER_FLAGS = {"--features", "--build-arg", "--example", "--file"}


@functools.cache
def commands(*path):
    """The flags of each command, by its words."""
    usage = ok(BINARY, *path, "-h")
    found = {path: set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", usage, re.MULTILINE))}
    listed = usage.partition("Commands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  ([a-z]+)", listed, re.MULTILINE):
        if name != "help":
            found |= commands(*path, name)
    return found


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def test_links_lead_somewhere():
    dead = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append((page.name, link))
    assert dead == []


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Manual")[2]
    pages = [str(page.relative_to(ROOT)) for page in DOCS.rglob("*.md")]
    assert [page for page in pages if f"({page})" not in table] == []


def test_the_table_of_options_is_what_help_lists():
    section = prose(DOCS / "cli.md").partition("## Options")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `([a-z ]+)` \|(.*)", section, re.MULTILINE)
    everywhere = commands()[()]
    actual = {" ".join(path): flags - everywhere for path, flags in commands().items()}
    filters = {
        name: set(FLAG.findall(flags))
        for name, flags in re.findall(
            r"^- The (\w+ filters) are (.*)", section, re.MULTILINE
        )
    }
    listed = {
        command: set(FLAG.findall(text)).union(
            *(filters[name] for name in filters if name in text)
        )
        for command, text in rows
    }
    assert listed == {command: flags for command, flags in actual.items() if flags}


def test_each_command_is_listed():
    spans = re.findall(r"`([^`]+)`", prose(DOCS / "cli.md").partition("## Options")[0])
    words = {word for span in spans for word in span.split()}
    assert [path for path in commands() if not words.issuperset(path)] == []


def test_no_page_names_a_flag_that_does_not_exist():
    known = OTHER_FLAGS.union(*commands().values())
    pages = [page for page in PAGES if page.name != "benchmarks.md"]
    named = {(page.name, flag) for page in pages for flag in FLAG.findall(prose(page))}
    assert {(page, flag) for page, flag in named if flag not in known} == set()


def test_command_lines_parse():
    script = "\n".join(text for _, text in blocks("sh") + blocks("console"))
    start = r"(?:^ *|^\$ |\| )counterfoil ([^|>&#\n]*)"
    lines = re.findall(start, script.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 30
    for line in lines:
        # Arguments are parsed from the left, and then this keeps the command from running.
        ok(BINARY, *shlex.split(line), "--help")


def test_toml_blocks_are_configs(tmp_path):
    for _, text in blocks("toml"):
        for name in re.findall(r"\$\{file:(.*?)\}", text):
            (tmp_path / name).write_text("secret")
        variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "secret")
        (tmp_path / "counterfoil.toml").write_text(text)
        ok(BINARY, "migrate", "--print", cwd=tmp_path, env=os.environ | variables)


@pytest.mark.parametrize(
    ("table", "sections"),
    [
        ("", ["The outbox"]),
        ("[destinations.a]", ["`[destinations.NAME]`", "Connections"]),
        ("[trail]", ["`[trail]`"]),
        ("[trail.inputs.a]", ["`[trail.inputs.NAME]`", "Connections"]),
        ("[http]\n[[http.tokens]]", ["`[http]`"]),
    ],
)
def test_config_keys_are_those_that_the_parser_expects(tmp_path, table, sections):
    (tmp_path / "counterfoil.toml").write_text(f"{table}\nunknown = 1")
    error = run(BINARY, "migrate", "--print", cwd=tmp_path).stderr
    expected = set(re.findall(r"`(\w+)`", error.partition("expected")[2]))
    listed = set()
    for section in sections:
        text = (
            prose(DOCS / "configuration.md")
            .partition(f"## {section}\n")[2]
            .partition("\n## ")[0]
        )
        listed |= set(re.findall(r"^\| `(\w+)[`.]", text, re.MULTILINE))
    tables = {"destinations", "trail", "http", "inputs"}
    assert listed - {"listen"} == expected - tables


def test_rust_blocks_are_among_those_that_compile():
    compiled = "".join(
        (ROOT / "crates/counterfoil-cli/tests/cli/snippets.rs").read_text().split()
    )
    for page, text in blocks("rust"):
        for part in text.split("\n\n"):
            assert "".join(part.split()) in compiled, page.name
