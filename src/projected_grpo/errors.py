"""The errors that the command line reports in one line, without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message names the cause and the remedy; the exit status is 2."""


class RunError(Exception):
    """A sound request that could not be finished, such as a grader fault or a non-finite loss. Exit status 3."""
