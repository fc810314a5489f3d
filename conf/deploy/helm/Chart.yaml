apiVersion: v2
name: cdc-publisher
description: Publishes a database's change log to Kafka as Avro, exactly once
version: 0.3.0
appVersion: 0.3.0
