import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from probbandit.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "notebooks" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language="python"):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(page):
        if "__main__" in example:  # Worker processes import it, so it needs a file.
            Path("example.py").write_text(example)
            subprocess.run([sys.executable, "example.py"], check=True, timeout=300)
        else:
            exec(compile(example, page.name, "exec"), names)
    plt.close("all")
    assert "pb" in names


def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / "cli.md"
    for name, text in zip(["past.csv", "today.csv", "decisions.csv"], examples(page, "csv"), strict=True):
        Path(name).write_text(text)
    commands = "".join(examples(page, "sh")).splitlines()
    assert [main(shlex.split(command)[1:]) for command in commands] == [0] * 5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
