"""TOSA to NPU operations."""
