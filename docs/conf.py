"""Sphinx's settings. Build the site with: sphinx-build -W docs build/docs"""

import re

import wideqnn

project = "wideqnn"
release = wideqnn.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3

# The docstrings give the types, and put names in single backticks.
autodoc_typehints = "none"
default_role = "literal"
numpydoc_show_class_members = False
templates_path = ["_templates"]
exclude_patterns = ["_templates"]


def skip_borrowed_member(app, what, name, member, skip, options):
    """What a class inherits from scikit-learn or PyTorch is documented there."""
    module = getattr(member, "__module__", None) or "wideqnn"
    return True if callable(member) and not module.startswith("wideqnn") else None


def escape_plain_text(app, what, name, member, options, lines):
    """In reStructuredText, |0⟩ would start a substitution, and a name_ would be a link."""
    for index, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            lines[index] = re.sub(
                r"`[^`]*`|(\||(?<=[a-z])_(?!\w))",
                lambda found: "\\" * bool(found[1]) + found[0],
                line,
            )


def setup(app):
    app.connect("autodoc-skip-member", skip_borrowed_member)
    app.connect("autodoc-process-docstring", escape_plain_text, priority=900)
