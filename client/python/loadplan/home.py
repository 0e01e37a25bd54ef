"""The home: the private folder that holds an engine's store, logs, tokens and Unix socket.

The server imports this module too, so it uses the standard library alone.
"""

import os
import stat
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

FOLDER_NAME = ".loadplan"
SOCKET_NAME = "engine.sock"

# `sun_path` holds 104 bytes on macOS and 108 on Linux, the closing NUL included.
MAX_SOCKET_PATH_BYTES = 103


def find_home() -> Path:
    """$LOADPLAN_HOME, else this user's nearest `.loadplan` here or above, else a new one's place here."""
    if named := os.environ.get("LOADPLAN_HOME"):
        return Path(named).expanduser().absolute()
    here = Path.cwd()
    for folder in (here, *here.parents):
        home = folder / FOLDER_NAME
        # A link counts as ours only if its target is too: whoever owns a home can see all that we send it.
        if _is_mine(home, follow_symlinks=False) and _is_mine(home) and home.is_dir():
            return home
    return here / FOLDER_NAME


def make_home(path: Path) -> None:
    """Create the home if it is missing, and see that only its owner can read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _make_private_folder(path)
    if path.name == FOLDER_NAME and not (ignore := path / ".gitignore").exists():
        ignore.write_text("*\n")


def socket_path(home: Path) -> str:
    """A path to the home's socket that fits in a socket address. The socket itself is always in the home."""
    home = home.resolve()
    direct = str(home / SOCKET_NAME)
    # A gRPC client reads a comma, even a quoted one, as the end of one address and the start of the next.
    if len(os.fsencode(direct)) <= MAX_SOCKET_PATH_BYTES and "," not in direct:
        return direct
    # Not $TMPDIR, which can itself be too long.
    links = Path(f"/tmp/loadplan-{os.geteuid()}")
    _make_private_folder(links)
    link = links / sha256(os.fsencode(home)).hexdigest()[:32]
    with suppress(FileExistsError):
        link.symlink_to(home)
    return str(link / SOCKET_NAME)


def socket_address(home: Path) -> str:
    """The home's socket as a gRPC target, however long its path is. A target is a URI, hence the quoting."""
    return f"unix:{quote(os.fsencode(socket_path(home)))}"


def _is_mine(path: Path, *, follow_symlinks: bool = True) -> bool:
    try:
        return path.stat(follow_symlinks=follow_symlinks).st_uid == os.geteuid()
    except OSError:
        return False


def _make_private_folder(path: Path) -> None:
    path.mkdir(mode=0o700, exist_ok=True)
    if not (_is_mine(path, follow_symlinks=False) and _is_mine(path)):
        raise PermissionError(f"{path} belongs to another user")
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & stat.S_ISVTX:
        raise PermissionError(f"{path} is shared by all users")
    if mode != 0o700:
        path.chmod(0o700)
