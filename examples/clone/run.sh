#!/bin/sh
# Clones with a token that the sandbox never holds, and then fails to push. From the checkout:
#   go run ./examples/mock examples/clone/run.sh
cd "$(dirname "$0")" || exit
# shellcheck disable=SC2016 # the sandbox expands it
exec berm run -p policy.yaml "$@" -- sh -ec '
	echo "The sandbox has: $GIT_TOKEN"
	git clone --quiet "https://x:$GIT_TOKEN@git.example:8443/git/project.git"
	cd project && cat README
	git commit --quiet --allow-empty -m "Unreviewed" && ! git push --quiet'
