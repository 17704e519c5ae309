"""What reaches users when something is wrong: one message, with no traceback and no password."""

import re


class UserError(Exception):
    """A mistake that the user can mend. Its text says what is wrong, with the values, and what to do next."""


def redact(text: str) -> str:
    """`text` without the credentials of its URLs, whether before the host or, as some cameras want, after it."""
    secret = r"(?i)((?:pass[a-z]*|pas|pwd?|psw|[?&]p|token|key|secret|auth[a-z]*|sig[a-z]*)=)[^&\s]*"
    text = re.sub(r"\w\w:/\S+", lambda url: re.sub(secret, r"\1***", url[0]), text)
    # Up to the last @, since passwords hold unescaped @, / and spaces.
    return re.sub(r"(\w\w:/+)[^\n]*@", r"\1", text)
