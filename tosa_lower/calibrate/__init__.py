"""Quantises float models."""
