"""What `scripts/bench` measures, and how. See docs/performance.md."""
