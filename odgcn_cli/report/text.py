"""Names from files, which must not move the cursor, recolour or reorder a terminal's text, or break XML."""

import re

UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
