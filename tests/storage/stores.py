"""Helpers that create, corrupt and compare small stores."""

import json
import shutil
import warnings

import numpy as np

import distmcmc
from distmcmc.errors import ResultWarning

SHORT_RUN_OPTIONS = {
    "fwhm": "2.5px",
    "spacing": 2.0,
    "chains": 1,
    "warmup": 2,
    "draws": 4,
    "keep": 2,
    "grain": "off",
    "threads": 1,
    "progress": False,
}
COUNTS = np.random.default_rng(0).poisson(np.linspace(3, 40, 24), (12, 24))


def run_sample(scan, output, **options):
    with warnings.catch_warnings(action="ignore", category=ResultWarning):
        return distmcmc.sample(scan, output, **SHORT_RUN_OPTIONS | options)


def extend_run(store, draws=8, **options):
    return distmcmc.resume(store, draws=draws, **{"threads": 1, "progress": False} | options)


def read_files(directory):
    """Return the content of every file below `directory`, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def assert_same_values(result, expected):
    assert set(result.children) == set(expected.children)
    for group in expected.children:
        assert result[group].dataset.equals(expected[group].dataset), group


def edit_json(path, edit):
    document = json.loads(path.read_bytes())
    edit(document)
    path.write_text(json.dumps(document))


def remove_manifests(store):
    """Convert `store` to the layout of release 0.3.0."""

    def remove_attributes(document):
        for name in "manifest_checksums", "request", "input_file_sha256":
            del document["attributes"][name]

    edit_json(store / "zarr.json", remove_attributes)
    shutil.rmtree(store / "checksums")
    (store / "work/zarr.json").unlink()


def delete_file(path, rng=None):
    path.unlink()


def truncate_file(path, rng=None):
    content = path.read_bytes()
    path.write_bytes(content[: rng.integers(len(content)) if rng else len(content) // 2])


def flip_bit(path, rng):
    content = bytearray(path.read_bytes())
    content[rng.integers(len(content))] ^= 1 << rng.integers(8)
    path.write_bytes(content)


def alter_json_number(path, rng):
    """Add 1 to one number, so that the file stays valid JSON."""

    def list_numbers(node):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(value, dict | list):
                yield from list_numbers(value)
            elif isinstance(value, int | float):
                yield node, key

    def increment_number(document):
        numbers = list(list_numbers(document))
        node, key = numbers[rng.integers(len(numbers))]
        node[key] += 1

    edit_json(path, increment_number)


def swap_chunk(path, rng):
    """Replace a chunk with another valid one of the same array."""
    directory = next(parent for parent in path.parents if parent.name == "c")
    other_chunks = sorted(set(read_files(directory).values()) - {path.read_bytes()})
    path.write_bytes(other_chunks[rng.integers(len(other_chunks))])


def raise_keyboard_interrupt(*_):
    raise KeyboardInterrupt
