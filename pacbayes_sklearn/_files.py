"""Writing a file so that a failure leaves the earlier one as it was."""

import errno
import os
import secrets
import shutil
from pathlib import Path

_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"))


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    """Write beside `path`, then rename. A link is followed, and a file keeps its permissions."""
    given = Path(path)
    if given.parent in _STREAM_FOLDERS or (given.exists() and not given.is_file()):
        given.write_bytes(content)  # a terminal or a pipe cannot be replaced
        return
    target = Path(os.path.realpath(given))
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                if not os.access(target, os.W_OK):  # a rename would not ask
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(given)) from None  # not the draft's name
    finally:
        draft.unlink(missing_ok=True)
