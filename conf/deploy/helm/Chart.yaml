apiVersion: v2
name: cdc-publisher
description: Publishes a database's change log to Kafka as Avro, exactly once
version: 0.1.0
appVersion: 0.1.0
