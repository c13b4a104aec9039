"""What a run has detected so far, on disk: a stopped run resumes, and a long one needs little memory."""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from odgcn_cli.detectors.interface import ImageDetections
from odgcn_cli.detectors.settings import DetectorSettings
from odgcn_cli.errors import InputError

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
SECONDS_BETWEEN_SAVES = 2.0


def stamp(image: Path) -> bytes:
    """Changes when the file does. Empty if there is no file."""
    try:
        status = image.stat()
    except OSError:
        return b""
    return bytes(image.absolute()) + f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()


class Journal:
    """Boxes by their image's `stamp`. They keep the detector's labels, so a resumed run may use other ids."""

    def __init__(self, database: sqlite3.Connection, settings: DetectorSettings) -> None:
        self._database, self._saved = database, time.monotonic()
        decisive = msgspec.structs.replace(settings, class_names={})
        self._run = msgspec.json.encode([FORMAT_VERSION, decisive])
        database.execute("PRAGMA locking_mode = EXCLUSIVE")  # a second run would delete this one's boxes
        database.execute("CREATE TABLE IF NOT EXISTS found (image, run, boxes, PRIMARY KEY (image, run))")
        if database.execute("DELETE FROM found WHERE run != ?", [self._run]).rowcount:
            log.info("An unfinished run had other weights or settings, so this one starts afresh.")

    def __contains__(self, image: bytes) -> bool:
        return self._read(image) is not None

    def get(self, image: bytes) -> ImageDetections | None:
        row = self._read(image)
        return None if row is None else msgspec.msgpack.decode(row[0], type=ImageDetections)

    def add(self, image: bytes, detections: ImageDetections) -> None:
        self._database.execute(
            "REPLACE INTO found VALUES (?, ?, ?)", [image, self._run, msgspec.msgpack.encode(detections)]
        )
        if time.monotonic() - self._saved >= SECONDS_BETWEEN_SAVES:
            self._database.commit()
            self._saved = time.monotonic()

    def _read(self, image: bytes) -> tuple[bytes] | None:
        query = "SELECT boxes FROM found WHERE image = ? AND run = ?"
        return self._database.execute(query, [image, self._run]).fetchone()


@contextmanager
def open_journal(path: Path | None, settings: DetectorSettings) -> Iterator[Journal]:
    """With no path, the journal lasts only for this block."""
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path or "", timeout=0)) as database:
            try:
                yield Journal(database, settings)
            finally:
                database.commit()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(
                f"Another run is keeping its progress in {path}; let it finish first."
            ) from error
        raise OSError(f"The progress of this run cannot be kept in {path}: {error}.") from error
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        raise InputError(
            f"{path}, the progress of an earlier run, is damaged. Delete it to start afresh."
        ) from error


@contextmanager
def resumable(output: Path, leads: bool = True, source: int = 0) -> Iterator[Path | None]:
    """The path for the journal of the run that makes `output`. It is removed if the block succeeds."""
    # Only the leading process has one, and nothing can lie beside /dev/stdout or a pipe.
    if not leads or output.is_relative_to("/dev") or output.is_fifo():
        yield None
        return
    path = output.with_name(f"{output.name}.partial{source or ''}")
    try:
        yield path
    except KeyboardInterrupt:
        if path.exists():
            log.info("Stopped. The same command resumes from %s.", path)
        raise
    path.unlink(missing_ok=True)
