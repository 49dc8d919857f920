"""The error that a user can put right."""


class InputError(Exception):
    """A file, option or setting cannot be used.

    The message is one line that names the file, the cause and the remedy. The command line prints it
    without a traceback and exits with status 2.
    """
