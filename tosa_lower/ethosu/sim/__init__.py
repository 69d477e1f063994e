"""Decodes, checks, runs and times a command stream."""
