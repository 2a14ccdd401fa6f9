"""Turns ``math`` blocks, which GitHub renders itself, into MathML, which needs no script."""

import re

from latex2mathml.converter import convert


def on_page_markdown(markdown, **_):
    def as_html(block):
        return f"<div>{convert(block[1], display='block')}</div>"

    return re.sub(r"(?s)```math\n(.*?)\n```", as_html, markdown)
