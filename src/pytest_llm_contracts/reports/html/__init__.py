"""The HTML report: one file that loads nothing else. `page.py` lists its sections."""
