"""Parses and builds XML for the formats that use it."""

import re
import threading
from contextlib import suppress

from lxml import etree

from yolodata.core.errors import FileError

_MAX_FEED_BYTES = 2**16
_INVALID_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_START_TAG = re.compile(rb"<(?:[\w.-]+:)?([A-Za-z_][\w.-]*)")


class _Parsers(threading.local):
    """One pair per thread, because a parser is not thread-safe. Neither loads a DTD or an external entity."""

    def __init__(self) -> None:
        self.as_declared, self.utf8 = (
            etree.XMLParser(
                encoding=encoding,
                resolve_entities="internal",
                no_network=True,
                remove_comments=True,
                remove_pis=True,
                remove_blank_text=True,
                collect_ids=False,
            )
            for encoding in (None, "utf-8")
        )


_parsers = _Parsers()


def parse_xml(data: bytes, file: str, encoding: str | None = None) -> etree._Element:
    """Return the root element of `file`, or raise FileError.

    `encoding` applies to files whose bytes contradict their declaration.
    """
    if encoding and not data.isascii():
        with suppress(UnicodeError):
            # A short GBK name can be valid UTF-8 by accident, and then has as many characters in both.
            if len(text := data.decode(encoding)) <= len(data.decode()):
                data = text.encode()
    if len(data) <= _MAX_FEED_BYTES:
        parser = _parsers.as_declared
        try:  # On small files the feed interface is a tenth faster, but its errors are less specific.
            parser.feed(data)
            return parser.close()
        except etree.XMLSyntaxError:
            pass
    try:
        return etree.fromstring(data.lstrip(), _parsers.as_declared)
    except etree.XMLSyntaxError as error:
        failure = error
    if not data.strip(b"\0 \t\r\n"):
        raise FileError(file, "bad-syntax", "it contains only NUL bytes" if b"\0" in data else "it is empty")
    if encoding:
        try:
            return etree.fromstring(data.decode(encoding).lstrip().encode(), _parsers.utf8)
        except UnicodeError as error:
            raise FileError(file, "bad-encoding", f"its bytes fit neither its declaration nor {encoding}") from error
        except etree.XMLSyntaxError as error:
            failure = error
    cause = " ".join(str(failure.msg).split())
    if re.search("encod|UTF-", cause, re.IGNORECASE) or re.match(rb"<\?xml[^>]*(?i:utf-16)", data):
        raise FileError(file, "bad-encoding", f"its bytes contradict its encoding; try --encoding ({cause})")
    if re.search("depth|amplification|entity reference loop|resource limit", cause, re.IGNORECASE):
        raise FileError(file, "too-large", "it nests over 256 levels deep, or its text or entities are too long")
    raise FileError(file, "bad-syntax", f"it is truncated or is not well-formed XML ({cause})")


def get_root_tag(head: bytes) -> str:
    """Return the root element's name in lower case, from the start of an XML file; empty if there is none."""
    match = _START_TAG.search(_COMMENT.sub(b"", head))
    return match[1].decode().lower() if match else ""


def to_xml_text(value: object) -> str:
    """Return `value` as a string in which the characters that XML forbids are replaced."""
    return _INVALID_CHARACTERS.sub("\ufffd", str(value))
