"""Pass-rate gates on samples and data sets."""
