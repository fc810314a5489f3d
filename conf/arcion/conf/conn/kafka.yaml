type: KAFKA
auth-type: NONE

brokers:
  first:
    host: localhost
    port: 9092
