"""Checks each stage against the one before."""
