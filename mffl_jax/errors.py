"""What reaches users when something is wrong: one message, with no traceback and no password."""

import re

# A query, or a path that names a secret, and all that follows it.
_SECRETS = re.compile(r"(?i)^(\S*?(?:\?|(?:pas+(?:_?word|wd)?|pwd?|psw|token|key|secret|auth\w*?)\d*[=_])).*")


class UserError(Exception):
    """A mistake that the user can mend. Its text says what is wrong, with the values, and what to do next."""


def redact(text: str) -> str:
    """`text` without the credentials of its URLs, whether before the host or, as some cameras want, after it."""
    return re.sub(r"(\w\w://)(.*)", lambda url: url[1] + _without_credentials(url[2]), text)


def _without_credentials(rest: str) -> str:
    # Up to the last @, since passwords hold unescaped @, / and spaces.
    before, _, after = rest.rpartition("@")
    if "/" in before and _SECRETS.search(before):
        return "***"  # the @ may as well be inside a password in the path or query
    return _SECRETS.sub(r"\1***", after)
