"""Sphinx's settings, for `make docs`.

The site's source is the whole repository, so a relative link means the same in it as on a git host.
"""

import re
from pathlib import Path

from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx

import probbandit

# The names load lazily, and autodoc would hide the reason if one of them failed to.
for name in probbandit.__all__:
    getattr(probbandit, name)

project = "probbandit"
release = probbandit.__version__

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "notebooks/*"]
exclude_patterns = [".*", "**/.*", "build"]

myst_heading_anchors = 4
nb_execution_mode = "off"  # The notebooks hold their outputs, and the tests run them.
smartquotes_action = "D"  # Dashes only, since docstrings quote the strings that one is to type.

default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
napoleon_google_docstring = False
python_maximum_signature_line_length = 80
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_extra_path = ["static/index.html"]
html_copy_source = html_show_copyright = False

CONTENTS_PAGES = [root_doc, "docs/api", "notebooks/README"]


def _add_contents(app: Sphinx, docname: str, source: list[str]) -> None:
    """The navigation comes from the tables of these pages, which so need no markup of Sphinx's own."""
    if docname in CONTENTS_PAGES:
        for section in re.split(r"^#+ ", source[0], flags=re.MULTILINE):
            if rows := re.findall(r"^\| \[(.+?)\]\((.+?)\) \|", section, re.MULTILINE):
                options = [":hidden:", f":caption: {section.splitlines()[0]}"][: 1 + (docname == root_doc)]
                entries = [f"{title} <{path}>" for title, path in rows]
                source[0] += "\n".join(["", "```{toctree}", *options, "", *entries, "```", ""])


def _unlink_folders(app: Sphinx, docname: str, source: list[str]) -> None:
    """A git host lists a folder's files, but the site has no page for that."""
    folder = Path(app.env.doc2path(docname)).parent
    source[0] = re.sub(
        r"\[([^]\n]+)\]\(([\w./-]+)\)",
        lambda link: link[1] if (folder / link[2]).is_dir() else link[0],
        source[0],
    )


def setup(app: Sphinx) -> None:
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", _add_contents)
    app.connect("source-read", _unlink_folders)
