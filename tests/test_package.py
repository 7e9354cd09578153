"""The package as a whole: examples, import layers and docstrings."""

import ast
import dataclasses
import doctest
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sklearn_superpixels as sp
from sklearn_superpixels import _engine
from sklearn_superpixels._cli import _make_parser

ROOT, PACKAGE = Path(__file__).parent.parent, Path(sp.__file__).parent
MODULES = [sp, *filter(inspect.ismodule, (getattr(sp, name) for name in sp.__all__))]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
TEXTS = {
    **{name: item.__doc__ for name, item in PUBLIC.items() if callable(item)},
    **{page.name: page.read_text("utf-8") for page in sorted(ROOT.glob("docs/*.md"))},
}
SOURCES = {path.relative_to(PACKAGE).as_posix(): path for path in sorted(PACKAGE.rglob("*.py"))}
# A module may import only from its own layer and from those before it.
LAYERS = [
    {"_utils"},
    {"_io"},
    {"_engine"},
    {"_core"},
    {"graph", "metrics"},
    {"_segmentation"},
    {"_feature_extraction"},
    {"_merging"},
    {"_classification"},
    {"datasets", "export", "plotting", "tiling"},
    {"_cli"},
    {"__init__", "__main__"},
]


@pytest.mark.parametrize("name", [name for name, text in TEXTS.items() if ">>>" in text])
def test_examples(name):
    examples = doctest.DocTestParser().get_doctest(TEXTS[name], {}, name, name, 0)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples).failed == 0


def test_the_readme_example(capsys):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    exec(code, {})
    assert float(capsys.readouterr().out) > 0.95


def get_layer(module):
    """Return the index of the layer of a module, given as its path within the package."""
    indices = [index for index, layer in enumerate(LAYERS) if module[0] in layer]
    assert indices, f"{module[0]} belongs to no layer"
    return indices[0]


def list_imports(path):
    """Yield each imported name as a path; the package's own start with its name."""
    package = [sp.__name__, *path.relative_to(PACKAGE).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else []
            parent += node.module.split(".") if node.module else []
            yield from ([*parent, alias.name] for alias in node.names)


@pytest.mark.parametrize("name", SOURCES)
def test_imports_follow_the_layers(name):
    module = name.removesuffix(".py").split("/")
    layer = get_layer(module)
    for root, *target in list_imports(SOURCES[name]):
        assert root not in ("numba", "llvmlite") or module[0] == "_engine"
        if root == sp.__name__ and target != ["__version__"]:
            assert get_layer(target) <= layer, target
            if target[0] == "_engine" != module[0]:
                assert ".".join(target[1:]) in _engine.__all__


def test_module_without_a_layer_is_rejected():
    with pytest.raises(AssertionError, match="no layer"):
        get_layer(["_unknown"])


def list_documented_callables():
    for name, item in PUBLIC.items():
        if callable(item):
            yield pytest.param(item, id=name)
        for method_name, method in inspect.getmembers(item if inspect.isclass(item) else None):
            is_own = str(getattr(method, "__module__", "")).startswith(sp.__name__)
            if is_own and inspect.isroutine(method) and not method_name.startswith("_"):
                yield pytest.param(method, id=f"{name}.{method_name}")


@pytest.mark.parametrize("item", list(list_documented_callables()))
def test_docstring_matches_signature(item):
    docstring = inspect.getdoc(item)
    assert docstring
    if dataclasses.is_dataclass(item):  # Results document attributes; users do not construct them.
        return
    section = re.search(r"^Parameters\n-+\n(.*?)(?=^[^\n]*\n---|\Z)", docstring, re.M | re.S)
    entries = re.findall(r"^([\w*, ]+?)(?: : (.*))?$", section[1] if section else "", re.M)
    documented = {
        name.strip("*"): description
        for names, description in entries
        if not names.startswith(" ")
        for name in names.split(", ")
    }
    parameters = {k: p for k, p in inspect.signature(item).parameters.items() if k != "self"}
    assert list(documented) == list(parameters)
    for name, description in documented.items():
        if default := re.search(r"default=(.*)", description):
            assert ast.literal_eval(default[1]) == parameters[name].default, name


def test_extras_are_imported_on_use():
    code = """
import sys
sys.modules.update(dict.fromkeys(["PIL", "tifffile", "matplotlib", "tqdm", "dask"]))
import sklearn_superpixels
sklearn_superpixels.cas("docs/images/overview.jpg")
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert "This needs PIL, which comes with the 'io' extra" in run.stderr


def test_import_works_without_the_jit():
    command = [sys.executable, "-c", "from sklearn_superpixels import CASSegmenter"]
    assert subprocess.run(command, env={**os.environ, "NUMBA_DISABLE_JIT": "1"}).returncode == 0


@pytest.mark.parametrize(
    ("code", "modules"),
    [
        (
            "sp.cas(numpy.eye(9), 4); sp.dslic(numpy.eye(9), 4)",
            {"sklearn", "scipy.stats", "joblib"},
        ),
        ("import sklearn_superpixels._cli as cli; cli._make_parser().format_help()", {"numba"}),
    ],
)
def test_only_needed_libraries_are_imported(code, modules):
    code = f"import sys, numpy, sklearn_superpixels as sp; {code}; print(*sys.modules)"
    assert not modules & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def get_default(function, name):
    return inspect.signature(function).parameters[name].default


def test_pages_state_the_current_defaults():
    pages = " ".join(" ".join(TEXTS[name].split()) for name in TEXTS if name.endswith(".md"))
    pairs = re.findall(r"`(\w+)`: ([\d.]+) for `cas` and ([\d.]+) for `dslic`", pages)
    calls = re.findall(r"\| `(\w+)\((.*?=.*?)\)` \|", TEXTS["export.md"])
    assert pairs
    assert calls
    for name, *values in pairs:
        assert [get_default(each, name) for each in (sp.cas, sp.dslic)] == [*map(float, values)]
    for function, arguments in calls:
        for name, value in re.findall(r"(\w+)=([^,]+)", arguments):
            assert get_default(PUBLIC[function], name) == ast.literal_eval(value)
    options = vars(_make_parser().parse_args(["segment", "a", "-o", "b"]))
    for name, value in re.findall(r"`--([\w-]+) [^|]*\|[^|]*; `?(\w+)`? by default", pages):
        assert str(options[name.replace("-", "_")]) == value


def test_api_page_lists_every_public_name():
    listed = set(re.findall(r"\w+$", TEXTS["api.md"], re.M))
    assert {name for name, item in PUBLIC.items() if not inspect.ismodule(item)} <= listed
