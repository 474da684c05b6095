#!/bin/bash
# Runs the job's command in a login session.
set -eu

# PAM carries on when logind fails, and the tests would then pass or skip on a
# machine unlike the one that they are meant for.
if [[ $(</proc/self/cgroup) != 0::/user.slice/user-$UID.slice/session-*.scope || ! -S ${XDG_RUNTIME_DIR-}/bus ]]; then
	echo "vm: logind gave $USER no session with a user bus; the cgroup is $(</proc/self/cgroup)" >&2
	exit 125
fi

mapfile -d '' command </opt/job/command
cd /opt/work
# No exec: the shell turns death by a signal into the usual 128+N.
"${command[@]}" || exit
