"""Record and replay for contracted model calls. pytest loads `plugin`, which imports the rest lazily.

PYTEST_DONT_REWRITE
"""
