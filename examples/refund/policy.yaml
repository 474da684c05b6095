risk:
  accepted_loss_usd: 50
network:
  allow:
    - {host: pay.example, ports: [8443], address: 127.0.0.1}
secrets:
  PAY_KEY: {from: "env:MOCK_TOKEN", hosts: [pay.example], ttl: 10m}
actions:
  - name: refund
    host: pay.example
    methods: [POST]
    paths: [/v1/refunds]
    cost: {field: amount, unit_usd: 0.01}
    budget_usd: 50
    approve_above_usd: 20
