"""Generate docs/api.md from the docstrings of the public API: `python -m docs.generate_api`."""

import annotationlib
import inspect
import textwrap
from collections import ChainMap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import griffe

API_PAGE = Path(__file__).with_name("api.md")

#: The public names of each module. None stands for the module's `__all__`.
PUBLIC_NAMES = {
    "distmcmc": None,
    "distmcmc.errors": ["DamagedStoreError", "StoreChangedError"],
    "distmcmc.regions": None,
    "distmcmc.regions.curves": ["subtract_backgrounds"],
    "distmcmc.kinetics": None,
    "distmcmc.report": None,
    "distmcmc.simulation": None,
    "distmcmc.simulation.renogram": ["renogram"],
    "distmcmc.simulation.tomography": ["parallel_beam"],
    "distmcmc.paper": None,
    "distmcmc.model.prior": [
        "Prior",
        "Fixed",
        "Normal",
        "LogNormal",
        "Frugal",
        "Reciprocal",
        "Ratio",
        "Beta",
        "Anchored",
    ],
    "distmcmc.calibration.fit": ["fit_psf"],
    "distmcmc.calibration.kernel": ["read_kernel"],
    "distmcmc.calibration.scale": ["estimate_noise_scale"],
    "distmcmc.calibration.field": ["detector_field", "reconstruction_field"],
    "distmcmc.formats.scatter": ["scatter_background"],
}

_HEADER = """\
# API reference

This page is generated from the docstrings by `python -m docs.generate_api`.
[Reference](reference.md) relates the functions to the commands.
"""


def iterate_public_objects() -> Iterator[tuple[str, str, object]]:
    """Yield (module name, name, object) for each public function and class, once."""
    seen = set()
    for module_name, names in PUBLIC_NAMES.items():
        module = import_module(module_name)
        for name in names or sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if (inspect.isfunction(value) or inspect.isclass(value)) and value not in seen:
                seen.add(value)
                yield module_name, name, value


def parse_docstring(value: object) -> list[griffe.DocstringSection]:
    """Split the NumPy-style docstring of `value` into sections."""
    return griffe.Docstring(inspect.getdoc(value) or "").parse("numpy", warnings=False)


def _format_signature(name: str, function: object) -> str:
    """Format a call signature without annotations, with one parameter per line if it is long."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = name + str(inspect.Signature(parameters))
    return textwrap.fill(text, 96, initial_indent="    ", subsequent_indent=" " * 8)


def _format_section(section: griffe.DocstringSection) -> str:
    if isinstance(section, griffe.DocstringSectionText):
        return section.value
    if isinstance(section, griffe.DocstringSectionAdmonition):
        return f"**{section.title}**\n\n{section.value.description}"
    title = f"**{section.kind.value.capitalize()}**\n\n"
    if isinstance(section, griffe.DocstringSectionExamples):
        return title + "\n\n".join(textwrap.indent(text, "    ") for _, text in section.value)
    items = []
    for item in section.value:
        label = getattr(item, "name", "") or item.annotation
        items.append(f"- `{label}`: " + textwrap.indent(item.description, "  ").strip())
    return title + "\n".join(items)


def _format_object(name: str, value: object, heading: str) -> Iterator[str]:
    yield f"{heading} `{name}`"
    if inspect.isfunction(value):
        yield _format_signature(name, value)
    yield from map(_format_section, parse_docstring(value))
    if inspect.isclass(value):
        own_classes = [base for base in value.__mro__ if base.__module__.startswith("distmcmc")]
        for member_name, member in ChainMap(*map(vars, own_classes)).items():
            is_documented = inspect.isfunction(member) or isinstance(
                member, property | cached_property
            )
            if is_documented and not member_name.startswith("_"):
                yield from _format_object(f"{name}.{member_name}", member, heading + "#")


def render_api_page() -> str:
    """Return the Markdown text of the API reference."""
    blocks = [_HEADER.strip()]
    for module_name, entries in groupby(iterate_public_objects(), itemgetter(0)):
        blocks.append(f"## `{module_name}`")
        for _, name, value in entries:
            blocks += _format_object(name, value, "###")
    return "\n\n".join(blocks).replace("``", "`") + "\n"


if __name__ == "__main__":
    API_PAGE.write_text(render_api_page())
