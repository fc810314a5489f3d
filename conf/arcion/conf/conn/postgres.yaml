type: POSTGRESQL

host: localhost
port: 5432
database: shop
username: cdc
password: 'change-me'

# Give up when a fault has lasted 180 times one second.
max-retries: 180
retry-wait-duration-ms: 1_000
