"""Reads what an outbox has published."""


def published(publisher):
    """Topic, key, the application's headers and value of each message, as bytes, in the log's order."""
    return [
        (
            message.topic.removeprefix(f"{publisher.name}."),
            message.raw_key,
            {name: value for name, value in message.headers.items() if not name.startswith("cdc.")},
            message.raw_value,
        )
        for message in sorted(publisher.kafka.read(*publisher.topics()), key=lambda message: message.position)
    ]
