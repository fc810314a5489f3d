allow:
  - catalog: shop
    schema: public
    types: [TABLE]
    allow:
      orders:
      customers:
        allow: [id, name]
        conditions: "id >= 100"
