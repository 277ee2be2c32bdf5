"""Group keys and card tags, which follow the rules of a label's value."""

import re
from functools import lru_cache

from cardshare.share.amounts import BadValue
from cardshare.share.names import ORDINAL

MAX_LENGTH = 63
_LABEL = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_RULE = "is not a label value (1 to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end)"


def parse_tag(text: str) -> str:
    if _LABEL.fullmatch(text):
        return text
    raise BadValue(text, _RULE, _fix(text))


@lru_cache(maxsize=1024)
def parse_group(text: str) -> str:
    """A group key, with any `{ordinal}` still in it."""
    if _LABEL.fullmatch(text.replace(ORDINAL, "0")):
        return text
    respelt = re.sub(r"\$?\{+ ?ordinal ?\}+", ORDINAL, text, flags=re.IGNORECASE)
    if _LABEL.fullmatch(respelt.replace(ORDINAL, "0")):
        raise BadValue(text, _RULE, f'write "{respelt}"')
    raise BadValue(text, _RULE, _fix(text))


def _fix(text: str) -> str:
    cleaned = re.sub(r"[^-A-Za-z0-9_.]+", "-", text).strip("-_.")[:MAX_LENGTH].rstrip("-_.")
    return f'write "{cleaned}"' if cleaned else "give it a name, or remove the key"
