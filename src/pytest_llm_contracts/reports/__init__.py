"""Aggregating the results of a run, and rendering them for a terminal, as Markdown and as HTML."""
