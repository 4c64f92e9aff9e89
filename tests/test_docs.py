import importlib
import inspect
import itertools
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


def reference():
    """What the reference pages show, by dotted name, and whether users call it."""
    pages = "".join(page.read_text(encoding="utf-8") for page in sorted(ROOT.glob("docs/reference/*.rst")))
    shown = {}
    directive = r"^\.\. auto(\w+):: ([\w.]+)(\(\))?(\n +:members:(.*))?"
    for kind, name, hides_arguments, has_members, listed in re.findall(directive, pages, re.MULTILINE):
        shown[name] = kind in ("class", "function") and not hides_arguments
        if has_members:
            owner = pkgutil.resolve_name(name)
            for member in re.findall(r"\w+", listed) or [key for key in vars(owner) if key[0] != "_"]:
                shown[f"{name}.{member}"] = inspect.isroutine(getattr(owner, member, None))
    return shown


def test_every_public_name_is_in_the_reference_and_on_the_api_page():
    names = [f"probbandit.{name}" for name in pb.__all__]
    names += [f"{name}.{own}" for name in names for own in getattr(pkgutil.resolve_name(name), "__all__", [])]
    assert set(names) - reference().keys() == set()
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in pb.__all__ if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", [name for name, is_called in reference().items() if is_called])
def test_a_docstring_has_each_argument_and_an_example(name):
    called = pkgutil.resolve_name(name)
    _, *parts = re.split(r"^(.+)\n-{3,}\n", called.__doc__ or "", flags=re.MULTILINE)
    sections = dict(itertools.batched(parts, 2, strict=True))
    entries = re.findall(r"^(\S.*)\n +\S", sections.get("Parameters", ""), re.MULTILINE)
    arguments = inspect.signature(called).parameters.keys() - {"self"}
    assert set(re.findall(r"\w+", " ".join(entries))) == arguments
    assert ">>> import probbandit as pb" in sections.get("Examples", "")  # pytest runs it as a doctest.


def test_every_signature_can_be_shown():
    """Annotations are evaluated when a notebook, or JAX, asks for a signature."""
    for found in pkgutil.walk_packages(pb.__path__, "probbandit."):
        if not found.name.endswith("__main__"):
            own = list(vars(importlib.import_module(found.name)).values())
            own = [each for each in own if getattr(each, "__module__", None) == found.name]
            own += [member for each in own if isinstance(each, type) for member in vars(each).values()]
            for each in own:
                assert isinstance(getattr(each, "__annotations__", {}), dict)
