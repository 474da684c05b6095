# A berm policy: what a task may touch. As written, it holds the defaults.
#   Review it:  berm plan -p THIS_FILE
#   Use it:     berm run -p THIS_FILE -- COMMAND
version: 1
image: host                  # the host's /usr, with none of its other files

# What is at stake. berm picks the cheapest isolation that makes it tolerable.
risk:
  tenants: single            # single | multi
  data: internal             # public | internal | confidential | regulated
  posture: proportionate     # proportionate | strict (always a VM)
  # accepted_loss_usd: 50    # the most that one task may cost you
  # accepted_upload: 100MiB  # the most data that one task may send out
  # escape_cost_usd: 2000    # what an escape onto this host would cost

limits:
  cpus: 1
  memory: 1GiB
  disk: 512MiB               # shared by every writable path
  pids: 256                  # processes and threads
  timeout: 5m                # for one command
  lifetime: 24h              # for the sandbox
  output: 64MiB
  upload: 64MiB
  connections: 256           # open at once
  requests_per_minute: 60000

# With no rule, the task is offline. After a run, `berm policy learn last` writes
# the rules that it would need.
#
# network:
#   allow:
#     - "@pypi"
#     - {host: api.github.com, methods: [GET], paths: ["/repos/acme/**"]}
#     - api.stripe.com
#
# secrets:                   # the sandbox gets a placeholder, never the value
#   STRIPE_KEY: {from: "env:STRIPE_KEY", hosts: [api.stripe.com], ttl: 10m}
#
# actions:                   # on their host, the only writes that pass
#   - name: refund
#     host: api.stripe.com
#     methods: [POST]
#     paths: [/v1/refunds]
#     cost: {field: amount, unit_usd: 0.01}
#     budget_usd: 40
