"""The keys of a store's files, and the manifest section that covers each."""

from distmcmc.storage.files import is_under
from distmcmc.storage.schema import RESULT_GROUPS

ROOT_METADATA_KEY = "zarr.json"
WORK_KEY = "work"
CHECKSUMS_KEY = "checksums"
LOCK_KEY = "work/lock"
#: The model before and after empirical Bayes adaptation, and the coordinates of the activity.
MODEL_SPEC_KEY = "work/given.json"
POSTERIOR_KEY = "work/adapted.json"
AXES_KEY = "work/axes"
MOMENTS_KEY = "work/moments"
CHECKPOINTS_KEY = "work/checkpoints"
#: A nested store: the extension or replacement that is not yet promoted.
PENDING_RUN_KEY = "work/pending"

#: Each section is written by one stage of a run and is then immutable. The first match applies.
SECTIONS = {
    "prior": (
        "constant_data/stiffness",
        "constant_data/change",
        "constant_data/link",
        POSTERIOR_KEY,
    ),
    "inputs": ("observed_data", "constant_data", MODEL_SPEC_KEY, AXES_KEY),
    "state": (MOMENTS_KEY, CHECKPOINTS_KEY),
    "result": RESULT_GROUPS,
}


def get_section(key: str) -> str | None:
    """Return the name of the section that covers `key`, or None if no manifest does."""
    return next((name for name, prefixes in SECTIONS.items() if is_under(key, prefixes)), None)


def get_manifest_key(section: str) -> str:
    """Return the key of the manifest of `section`."""
    return f"{CHECKSUMS_KEY}/{section}.json"


def get_variable_path(key: str) -> str:
    """Return the array or group that a chunk or metadata file belongs to, or else `key`."""
    return f"{key}/".partition("/c/")[0].removesuffix("/").removesuffix("/zarr.json")
