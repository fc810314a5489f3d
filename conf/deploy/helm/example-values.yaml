settings:
  connector:
    brokers: [kafka:9092]
    partitions: 3

publishers:
  sales:
    settings:
      reader: {tables: [public.orders]}
  stock_levels:
    settings:
      reader: {tables: [public.products]}
      connector: {compact: true}
      table:
        - {match: public.products, exclude_columns: [price]}
