"""Parse reply text into a value. Formatting is lenient, but ambiguous input is rejected.

Invariants: string contents are never altered, missing delimiters and values are never supplied, and a
fragment of invalid or truncated JSON is never an answer. Time is linear in the reply length.
"""
