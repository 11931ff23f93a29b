"""The manual's pages and code blocks, and the built binary that $COUNTERFOIL names."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[4]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(DOCS.rglob("*.md"))]
BINARY = Path(os.environ["COUNTERFOIL"]).resolve()
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(language):
    found = [
        (page, text)
        for page in PAGES
        for kind, text in FENCE.findall(page.read_text())
        if kind == language
    ]
    assert found, f"no {language} block"
    return found


def prose(page):
    return FENCE.sub("", page.read_text())


def run(*command, **options):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=False, **options
    )


def ok(*command, **options):
    ran = run(*command, **options)
    assert ran.returncode == 0, f"{command}: {ran.stderr}"
    return ran.stdout
