"""The token that `serve` makes for itself, and how its user's clients get in with it.

Once `serve` has stopped, anyone on the machine can listen on its port. So a client never sends a token that it has
found. It sends a challenge, and only if the answer proves that the server knows the token does it send a key, which is
derived from the token and holds until that server stops.
"""

import hmac
import os
import re
import secrets
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CHALLENGE_HEADER, PROOF_HEADER, START_HEADER = "Scorefield-Challenge", "Scorefield-Proof", "Scorefield-Start"
TOKEN_FILE = "token"

Address = tuple[str, int]


def keep_token(folder: Path) -> str:
    """The data folder's token. One that is missing, damaged or not private is replaced by a new one."""
    file = folder / TOKEN_FILE
    if token := _read(file):
        return token
    file.unlink(missing_ok=True)
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="ascii") as stream:
        stream.write(token := secrets.token_hex(32))
    return token


def announce(folder: Path, address: Address) -> None:
    """Link to the token from the user's home, where clients look for the server at this address."""
    link = _link(address)
    link.parent.mkdir(0o700, parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(folder.resolve() / TOKEN_FILE)


def find_tokens(folder: Path, address: Address) -> Iterator[str]:
    """Those that the server at this address may have: the one announced for it, and the one in this data folder."""
    files = [folder / TOKEN_FILE]
    with suppress(OSError):
        files.append(_link(address))
    return filter(None, map(_read, files))


def proof(token: str, challenge: str, address: Address) -> str:
    """A server's answer. It covers the host and the address, so that no server elsewhere can pass it on as its own."""
    return _sign(token, f"proof {_place(address)} {challenge}")


def key(token: str, start: str) -> str:
    """What stands in for the token, at the server that has drawn this random name for its present start."""
    return _sign(token, f"key {start}")


def _sign(token: str, message: str) -> str:
    return hmac.new(token.encode(), message.encode(), "sha256").hexdigest()


def _read(file: Path) -> str | None:
    """A file that another user has put there, or can read, holds no secret."""
    with suppress(OSError):
        status = file.stat()
        is_private = status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
        if is_private and file.is_file() and re.fullmatch(rb"[0-9a-f]{64}", content := file.read_bytes().strip()):
            return content.decode()
    return None


def _place(address: Address) -> str:
    """The nodes of a cluster share a home, and each has a loopback of its own."""
    return f"{socket.gethostname()}-{address[0]}-{address[1]}"


def _link(address: Address) -> Path:
    try:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    except RuntimeError as error:
        raise OSError("this user has no home") from error
    return state / "scorefield" / _place(address)
