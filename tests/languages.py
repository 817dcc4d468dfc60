"""Finds English that was left in a Chinese text."""

import html
import re

# Three plain words in a row are prose. Names, code and the terms that stay English come in shorter runs.
_PROSE = re.compile(r"(?<![\w./-])[A-Za-z][a-z]*(?:,? [a-z]+){2,}(?![\w(=])")
_NO_PROSE = re.compile(r"<(style|pre|code|th)\b.*?</\1>|<[^>]*>", re.DOTALL)


def english_in(text):
    return _PROSE.findall(text)


def text_of(page):
    """The words of a page of HTML, without its code and its columns' names."""
    return html.unescape(_NO_PROSE.sub("\n", page))
