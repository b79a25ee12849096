"""The pytest hooks that connect the other packages to the phases of a session."""
