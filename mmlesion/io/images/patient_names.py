"""Masking of patient names in the paths that reports and the console show.

PACS exports are often named after the patient, as in ``DOE_JANE/`` or ``JaneDoe_044.dcm``.
"""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, permutations
from pathlib import Path

from mmlesion.errors import InputError
from mmlesion.io.cache import make_file_cache
from mmlesion.io.files import StrPath
from mmlesion.io.images.dicom import is_dicom, read_patient_name

MASK = "***"
# Letters, with the combining accents that macOS stores separately.
_WORD = re.compile(r"(?:[^\W\d_][\u0300-\u036f]*)+")
# A shorter name would match inside ordinary words.
_MIN_SUBSTRING_LENGTH = 3
_TRANSLITERATIONS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_WITHOUT_STROKE = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i"})  # noqa: RUF001
_MAX_NAME_WORDS = 6
_MAX_SAMPLED_DIRECTORIES = 8
_SAMPLED_FILE_COUNT = 8


class NameMask:
    """Masks every word of a set of patient names, ignoring case and accents.

    Args:
        names: The names in DICOM format, such as ``Doe^Jane``.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._tokens: set[str] = set()
        for name in set(names):
            words = _WORD.findall(unicodedata.normalize("NFC", name))[:_MAX_NAME_WORDS]
            joined = map("".join, permutations(words, 2))  # for short names, as in "WuLi"
            # Skip initials, but not single Chinese characters.
            tokens = [word for word in [*words, *joined] if len(word) > 1 or not word.isascii()]
            for token in tokens:
                self._tokens |= {
                    _normalize_word(token),
                    _normalize_word(token.casefold().translate(_TRANSLITERATIONS)),
                }

    @classmethod
    def from_files(cls, paths: Iterable[Path]) -> "NameMask":
        """Create a mask from the PatientName of the DICOM files or directories in ``paths``.

        A path that does not exist is replaced by its parent directory.
        """
        names: set[str] = set()
        for path in {path if os.path.lexists(path) else path.parent for path in set(paths)}:
            for file in _sample_files(path) if path.is_dir() else [path]:
                with suppress(InputError, OSError):  # an unreadable file has no name to mask
                    if file.is_file():
                        names.add(_read_name(file))
        return cls(names)

    def mask_path(self, path: StrPath) -> str:
        """Return ``path`` with each word that contains a name replaced by ``MASK``."""
        return _WORD.sub(lambda word: MASK if self._is_name(word[0]) else word[0], str(path))

    def mask_text(self, text: str, paths: Iterable[StrPath]) -> str:
        """Mask names in the segments of ``paths`` that ``text`` quotes, and keep other words."""
        segments = {segment for path in paths for segment in Path(path).parts}
        for segment in sorted(segments, key=len, reverse=True):
            if segment in text:
                text = text.replace(segment, self.mask_path(segment))
        return text

    def _is_name(self, word: str) -> bool:
        word = _normalize_word(word)
        min_length = _MIN_SUBSTRING_LENGTH if word.isascii() else 1
        return word in self._tokens or any(
            word[start:end] in self._tokens
            for start in range(len(word))
            for end in range(start + min_length, len(word) + 1)
        )


def mask_quoted_paths(message: str, inputs: Iterable[StrPath] = ()) -> str:
    """Mask the patients' names in every path that a message quotes.

    Args:
        message: An error or a warning from any stage of a command.
        inputs: Files and directories that the message's paths may be relative to, in addition to
            the current directory.
    """
    input_paths = [Path(path).expanduser() for path in inputs]
    roots = {Path(), *(path if os.path.isdir(path) else path.parent for path in input_paths)}  # noqa: PTH112
    quoted = list(_find_quoted_paths(message, Path(Path.cwd().anchor), Path.cwd().anchor))
    quoted += [path for root in roots for path in _find_quoted_paths(message, root)]
    # A table's rows are relative to its directory.
    table_directories = {path.parent for path in quoted if path.is_file()} - roots
    quoted += [path for root in table_directories for path in _find_quoted_paths(message, root)]
    return NameMask.from_files(quoted).mask_text(message, quoted)


def _find_quoted_paths(message: str, directory: Path, prefix: str = "") -> Iterator[Path]:
    """Yield the longest existing paths below ``directory`` that follow ``prefix`` in ``message``.

    This matches directory entries, as a message does not delimit a path that has spaces.
    """
    with suppress(OSError, ValueError):
        for name in [*os.listdir(directory), ".."]:  # noqa: PTH208
            text = prefix + name
            if text in message and re.search(rf"(?<![\w/.-]){re.escape(text)}(?![\w-])", message):
                inner = list(_find_quoted_paths(message, directory / name, f"{text}/"))
                yield from inner or [directory / name] * (name != "..")


def _sample_files(directory: Path) -> Iterator[Path]:
    """Yield a sample of the files in each of the first directories under ``directory``."""
    for parent, _, names in islice(os.walk(directory), _MAX_SAMPLED_DIRECTORIES):
        step = 1 + len(names) // _SAMPLED_FILE_COUNT
        yield from (Path(parent, name) for name in sorted(names)[::step])


@make_file_cache(65_536)
def _read_name(path: Path) -> str:
    return read_patient_name(path) if is_dicom(path) else ""


def _normalize_word(word: str) -> str:
    letters = unicodedata.normalize("NFKD", word.casefold().translate(_WITHOUT_STROKE))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
