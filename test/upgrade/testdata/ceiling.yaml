risk: {tenants: multi}
limits: {memory: 128MiB, disk: 16MiB}
network: {allow: [{host: api.test, address: 127.0.0.1}]}
actions:
  - {name: task, host: api.test, methods: [POST], paths: [/task], cost: {usd: 1}, max_calls: 100, budget_usd: 2}
  - {name: day, host: api.test, methods: [POST], paths: [/day], cost: {usd: 1}, max_calls: 100, budget_usd: 2, per: day}
