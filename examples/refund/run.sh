#!/bin/sh
# Runs a refund agent on a budget of $50, which must ask above $20. From the checkout:
#   go run ./examples/mock examples/refund/run.sh
cd "$(dirname "$0")" || exit
exec berm run -p policy.yaml --in agent.py "$@" -- python3 agent.py
