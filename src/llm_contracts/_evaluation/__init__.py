"""Measuring how often a function's answers are correct."""
