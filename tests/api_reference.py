"""Renders docs/api-reference.md from the source: python -m tests.api_reference > docs/api-reference.md"""

import ast
import textwrap
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
INTRODUCTION = """# API reference

Every name that `yolodata` and `yolov3` export, generated from the source by `python -m tests.api_reference`.
[The Python API](python-api.md) has examples. `ManifestLike` is a `Manifest` or the path of one.
"""


def list_public_definitions(package):
    for statement in ast.parse((REPOSITORY / package / "__init__.pyi").read_text()).body:
        module = ast.parse((REPOSITORY / package / f"{statement.module.replace('.', '/')}.py").read_text("utf-8"))
        yield from (node for node in module.body if getattr(node, "name", None) == statement.names[0].name)


def format_signature(function):
    result = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    is_property = any("property" in ast.unparse(decorator) for decorator in function.decorator_list)
    parameters = "" if is_property else f"({ast.unparse(function.args)})"
    return textwrap.fill(f"{function.name}{parameters}{result}", 116, subsequent_indent="    ")


def format_members(class_definition):
    for member in class_definition.body:
        if isinstance(member, ast.AnnAssign) and not ast.unparse(member.target).startswith("_"):
            yield ast.unparse(member)
        elif isinstance(member, ast.FunctionDef) and (member.name in ("__init__", "__call__") or member.name[0] != "_"):
            yield format_signature(member)


def render_reference():
    sections = [INTRODUCTION]
    for package in ("yolodata", "yolov3"):
        sections.append(f"## {package}\n")
        for node in sorted(list_public_definitions(package), key=lambda node: node.name.lower()):
            signatures = format_members(node) if isinstance(node, ast.ClassDef) else [format_signature(node)]
            text = "\n\n".join(filter(None, ["\n".join(signatures), ast.get_docstring(node)]))
            sections.append(f"### {node.name}\n\n```text\n{text}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    print(render_reference(), end="")
