r"""Detect JSON escape sequences where the model probably meant a literal backslash.

`"\frac"` is valid JSON for a form feed and "rac", and `"C:\temp"` contains a tab.
"""

import re

from .. import _prompt_templates as templates
from .errors import ParseError

_LATEX_COMMANDS = (
    r"beta|begin|bar|binom|boxed|bold\w*|bf|big\w*|bullet|bot|bmod|backslash|f(?:rac|orall|lat|box)"
    r"|times|theta|tau|tan|text(?:bf|it|rm|tt|style)?(?=\{)|tilde|triangle|tfrac|therefore"
    r"|rho|right(?:arrow)?|rangle|rceil|rfloor|nabla|neq|notin|newline|nonumber"
)
_AMBIGUOUS_BACKSLASH = re.compile(
    rf"(?<!\\)(?:\\\\)*+\\(?:{_LATEX_COMMANDS})(?![A-Za-z])"
    r"|\$[^$\"\n]{0,80}?(?<!\\)\\(?:to|nu|ne|not|neg|top)(?![A-Za-z])[^$\"\n]{0,80}\$"
    r"|\b[C-H]:\\(?:[bfrt]\w|n[a-z])"
    r"|(?<=[\"'])[C-H]:\\[bfnrtx]|\b[C-Z]:\\[bfnrtx][\w.-]++\\[bfnrtx]|\b[C-Z]:\\[bfnrt][\w-]++\.\w{2,4}\b"
    r"|(?<!\\)\\b(?:[\w(\[][^\"\s\\]{1,80}|(?:\\\\[dws][^\"\s\\]{0,8}){1,8})\\b"  # A regex's word boundaries.
)


def raise_if_ambiguous_backslash(text: str) -> None:
    if "\\" in text and (match := _AMBIGUOUS_BACKSLASH.search(text)):
        raise ParseError(templates.format_unescaped_backslash(match[0]))
