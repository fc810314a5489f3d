"""A torture run into a lake: source, publisher, Kafka, target and store. See docs/testing.md."""
