"""Imports point one way."""

import ast
from importlib.util import resolve_name

import pytest

import signoff
from tests.processes import REPO

# A module may import from its own layer and from those below it. Whatever is not named here is a
# definition, such as `agent` or `events`, and belongs to the lowest layer.
LAYERS = [
    {"__main__", "cli"},
    {"web", "desk", "pytest_plugin"},
    {"__init__", "testing"},
    {"client", "worker", "plugin", "replay"},
    {"activities", "workflows"},
    {"backend"},
    {"store", "models", "embedded", "fetch"},
]
PUBLIC = {*signoff.__all__, "mcp", "middleware", "testing", "workflows"}
FOLDERS = {"signoff": "signoff", "activities": "signoff.activities"}
FOLDERS |= {"workflows": "signoff.workflows", "examples": "examples"}


def imports(folder):
    """Each file under `folder`, with each part of signoff that it imports."""
    top = folder.split("/")[0]
    for path in (REPO / folder).rglob("*.py"):
        package = ".".join([FOLDERS[top], *path.relative_to(REPO / top).parts[:-1]])
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{module}.{alias.name}" for alias in node.names]
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in names:
                if name.startswith("signoff."):
                    yield path.relative_to(REPO), name.split(".")[1]


def depth(part):
    part = "__init__" if part in signoff.__all__ else part
    return next((place for place, layer in enumerate(LAYERS) if part in layer), len(LAYERS))


def test_no_module_imports_from_a_layer_above_its_own():
    found = [pair for folder in ("signoff", "activities", "workflows") for pair in imports(folder)]
    upward = [
        f"{path} imports {part}"
        for path, part in found
        if depth(part) < depth(path.parts[path.parts[0] == "signoff"].removesuffix(".py"))
    ]
    assert found
    assert upward == []


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("workflows", {"workflows", "payloads"}),
        ("signoff/desk", {"desk", *PUBLIC}),
        ("examples", PUBLIC),
    ],
)
def test_workflows_import_only_payloads_and_applications_only_the_public_api(folder, allowed):
    found = list(imports(folder))
    assert found
    assert [f"{path} imports {part}" for path, part in found if part not in allowed] == []
