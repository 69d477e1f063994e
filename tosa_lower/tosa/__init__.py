"""TOSA operators and blocks: building, checking, reading and writing."""
