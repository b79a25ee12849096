"""Certifying a bound on wrong answers, and the file that stores the result."""
