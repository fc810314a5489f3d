"""What `scripts/bench` measures of a lake. See docs/performance.md."""
