"""Rewrites of the layer graph."""
