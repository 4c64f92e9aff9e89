import importlib
import inspect
import operator
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import probbandit as pb
from probbandit.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "notebooks" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language="python"):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow_after_first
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


@pytest.mark.slow
def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / "cli.md"
    for name, text in zip(["daily.csv", "past.csv", "decisions.csv"], examples(page, "csv"), strict=True):
        Path(name).write_text(text)
    commands = "".join(examples(page, "sh")).splitlines()
    assert [main(shlex.split(command)[1:]) for command in commands] == [0] * len(commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_api_page_has_every_name_and_the_true_signatures():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in pb.__all__ if f"`{name}" not in page] == []
    for name, arguments in re.findall(r"`(?!help)([\w.]+)(\(.*?\))`", page):
        parameters = inspect.signature(operator.attrgetter(name)(pb)).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
        assert arguments == str(inspect.Signature(bare)).replace("'", '"'), name


def test_every_signature_can_be_shown():
    """Annotations are evaluated when a notebook, or JAX, asks for a signature."""
    for found in pkgutil.walk_packages(pb.__path__, "probbandit."):
        if not found.name.endswith("__main__"):
            own = list(vars(importlib.import_module(found.name)).values())
            own = [each for each in own if getattr(each, "__module__", None) == found.name]
            own += [member for each in own if isinstance(each, type) for member in vars(each).values()]
            for each in own:
                assert isinstance(getattr(each, "__annotations__", {}), dict)
