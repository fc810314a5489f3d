"""Faults of a publisher that polls."""
