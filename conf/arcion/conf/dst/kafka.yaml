replication-format: NATIVE

# Copied rows go to shop_public_orders.
snapshot:
  threads: 2
  schema-dictionary: SCHEMA_DUMP

# Changes go to shop_public_orders_cdc_logs.
realtime:
  before-image-format: KEY
  after-image-format: UPDATED
  skip-tables-on-failures: false
  kafka-compression-type: lz4
  per-table-config:
    - tables:
        shop_public_orders:
          shard-key: id
          shard-function: MOD
          num-shards: 4
