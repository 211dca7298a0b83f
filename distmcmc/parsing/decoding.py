"""Decoding of the text files that users save: matrices, headers, lists, settings and shapes."""

import math

# In order of preference. Bytes that are valid UTF-8 are usually valid cp1252 too, and a short file
# has too few letters for the library's statistics to rank the two.
ENCODINGS = ["ascii", "utf_8", "utf_32", "utf_16", "cp1252", "latin_1"]


def decode_text(content: bytes) -> str:
    """Decode `content` as the first of `ENCODINGS` that fits, and drop any byte order mark."""
    from charset_normalizer import from_bytes

    matches = from_bytes(
        content, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    return str(min(matches, key=lambda match: ENCODINGS.index(match.encoding)))
