"""XML from others, read within limits."""

from __future__ import annotations

from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from spirit.errors import InputError

MAX_MB = 128
MAX_TAGS = 4_000_000


def read_xml(path: Path, file: IO[bytes]) -> Element:
    """Parse a file in the encoding that it declares. Entities are refused, and nothing fetched."""
    content = file.read((MAX_MB << 20) + 1)
    if len(content) > MAX_MB << 20 or content.count(b"<") > MAX_TAGS:
        raise InputError(f"{path}: is past the limit of {MAX_MB} MiB or {MAX_TAGS:,} tags")
    try:
        return ElementTree.fromstring(content)
    except DefusedXmlException:
        raise InputError(f"{path}: declares XML entities, which are not read") from None
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: is not valid XML: {error}; export it again") from None
