"""Errors that reach a person as one line: what happened, where, and what to do next."""

import errno


class MootError(Exception):
    exit_code = 1


class Refused(MootError):
    """The request or its input is wrong, and nothing was changed."""


class HarnessFault(MootError):
    """Our fault or the machine's. It is never scored against an entrant."""

    exit_code = 3


def explain(error: MootError | OSError) -> MootError:
    """Sort an operating system error into a wrong path or a failing machine."""
    if isinstance(error, MootError):
        return error
    line = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    wrong_path = FileNotFoundError | FileExistsError | IsADirectoryError | NotADirectoryError
    if isinstance(error, wrong_path | PermissionError) or error.errno == errno.ENAMETOOLONG:
        return Refused(line)
    return HarnessFault(line)
