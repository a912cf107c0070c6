"""The address of an input: a path, a URL or standard input."""

import os
import re
from pathlib import Path

_URL_PATTERN = re.compile(r"(?P<scheme>\w[\w+.-]*)://(?P<authority>[^/?#]*)(?P<rest>.*)", re.DOTALL)
_HOST_PATTERN = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d+)?")
# A URL that lacks its scheme, or whose "//" `Path` has collapsed.
_MALFORMED_URL_PATTERN = re.compile(r"\w[\w+.-]+:/|[^/\\]+:[^/\\]*@|[\w.:-]+/.*\?.*=")
_FILE_NAME_PATTERN = re.compile(r"\w[\w%.-]*\.\w{2,4}")


class InputAddress:
    """A path, a URL, or "-" for standard input. `str` and `repr` never contain a credential.

    A URL prints as its scheme, host, port and file name. Besides the user information and the
    query, servers take passwords and stream keys in the path, so the rest of it is omitted too.
    """

    def __init__(self, address: "str | os.PathLike[str] | InputAddress") -> None:
        self._text: str = address._text if isinstance(address, InputAddress) else os.fspath(address)

    @property
    def is_url(self) -> bool:
        if "://" in self._text:
            return True
        return bool(_MALFORMED_URL_PATTERN.match(self._text)) and not os.path.lexists(self._text)

    @property
    def is_standard_input(self) -> bool:
        return self._text == "-"

    @property
    def path(self) -> Path | None:
        """The local path; None for a URL or standard input."""
        return None if self.is_url or self.is_standard_input else Path(self._text)

    @property
    def name(self) -> str:
        """A label without parent directories: the file name, or the host of a URL that has none."""
        if self.is_url:
            _, host, _, file_name = self._parse_url()
            return file_name or re.sub(r":\d+$", "", host) or "stream"
        return self.path.resolve().name if self.path else "standard input"

    @property
    def file_name(self) -> str:
        """The last path segment of a URL, if it looks like a file name; otherwise empty."""
        return self._parse_url()[3] if self.is_url else ""

    def get_unredacted(self) -> str:
        """Return the address with its credentials. Pass it only to the library that opens it."""
        return self._text

    def redact(self, message: object) -> str:
        """Return `message` with this URL, also as `Path` normalizes it, in its printed form."""
        if not self.is_url:
            return str(message)
        pattern = "|".join(map(re.escape, (self._text, str(Path(self._text)))))
        return re.sub(pattern, lambda _: str(self), str(message))

    def __str__(self) -> str:
        if not self.is_url:
            return self._text
        scheme, host, ellipsis, file_name = self._parse_url()
        return f"{scheme}://" + "/".join(filter(None, (host, ellipsis, file_name)))

    def __repr__(self) -> str:
        return f"InputAddress({str(self)!r})"

    def _parse_url(self) -> tuple[str, str, str, str]:
        """Return the scheme, the host, "..." if path segments are omitted, and the file name."""
        if not (match := _URL_PATTERN.fullmatch(self._text)):
            return "url", "", "...", ""
        host = match["authority"].rpartition("@")[2]
        # A later "@" may end a password that contains an unescaped "/", "?" or "#".
        if "@" in match["rest"] or not _HOST_PATTERN.fullmatch(host):
            return match["scheme"], "", "...", ""
        segments = list(filter(None, re.split(r"[?#]", match["rest"])[0].split("/")))
        has_file_name = segments and _FILE_NAME_PATTERN.fullmatch(segments[-1])
        file_name = segments.pop() if has_file_name else ""
        return match["scheme"], host, "..." if segments else "", file_name
