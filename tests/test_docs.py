"""The manual's Python examples run, each page from top to bottom, and its links resolve."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/README.md")]
PAGES = {page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8") for page in PAGES}
EXAMPLES = {name: re.findall(r"^```python\n(.*?)^```", text, re.M | re.S) for name, text in PAGES.items()}


@pytest.mark.parametrize("name", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    (tmp_path / "page.py").write_text("\n".join(EXAMPLES[name]), encoding="utf-8")
    result = subprocess.run([sys.executable, "-X", "utf8", "page.py"], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def test_links_resolve():
    links = [(name, link) for name, text in PAGES.items() for link in re.findall(r"\]\(([^):#]+)[#)]", text)]
    assert links
    assert [(name, link) for name, link in links if not ((ROOT / name).parent / link).exists()] == []
