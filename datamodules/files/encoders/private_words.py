"""Keep what identifies a person out of the vocabularies that a checkpoint stores."""

import re

# Each alternative starts only at the start of a run, which keeps the search linear.
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++")
_LONG_NUMBER = re.compile(
    r"(?<!\d)(?:\d(?:[-./]?\d){8,}+"  # as of accounts
    r"|\d{4}(?: \d{4}){3}"  # as of cards
    r"|\d{3}\) ?\d{3}-\d{4})"  # and of telephones
    r"|\+\d(?:[-. ()]{0,2}\d){7,14}"
)


def masked(text: str) -> str:
    """Replace each e-mail address and each long number by one word for its kind."""
    if "@" in text:
        text = _ADDRESS.sub(" emailaddress ", text)
    return _LONG_NUMBER.sub(" longnumber ", text)
