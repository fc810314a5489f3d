"""Runs a workload through a publisher while faults are injected, and checks the topics. See docs/delivery.md."""
