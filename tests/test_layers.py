import ast
from collections import Counter
from pathlib import Path

import despur

LAYERS = [
    {
        "errors",
        "extras",
        "files",
        "grades",
        "hub",
        "limits",
        "names",
        "options",
        "registry",
        "rows",
        "terminal",
        "threads",
    },
    {"cache"},
    {"data"},
    {"backbone"},
    {"copies", "evaluation", "training"},
    {"learners"},
    {"shortcuts"},
    {"report"},
    {"experiment"},
    {"own_model"},
    {"compat"},
    {"cli", "coop", "dassl", "groupdro", "__init__", "__main__"},
]


def test_imports_run_one_way():
    root = Path(despur.__file__).parent
    height = {name: number for number, names in enumerate(LAYERS) for name in names}
    upward = [
        (path.relative_to(root).as_posix(), node.module)
        for path in root.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("despur.")
        if height[node.module.split(".")[1]] > height[path.relative_to(root).parts[0].removesuffix(".py")]
    ]
    assert upward == []


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text()) for path in Path(despur.__file__).parent.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
