#!/bin/bash
# Runs the job's command once for each account, inside the VM.
#
# Output and events share one port, so an event also proves that everything
# before it has arrived. events.go reads the other end.
set -u

marker=$(</opt/job/marker)
event() { printf '\0%s%s\n' "$marker" "$*"; }

# The port can be opened only once. A pipe in front of it, open to every
# account, keeps /dev/stdout working.
port=$(echo /dev/vport*)
[ -c "$port" ] || exit 1
exec > >(cat >"$port") 2>&1 </dev/null
chmod 0666 /dev/stdout

# The emulated processor is AMD's, with its virtualization, so this KVM is a real one.
modprobe kvm_amd && chmod 0666 /dev/kvm

event booted
for account in $(</opt/job/accounts); do
	event start "$account"
	runuser --login "$account" --command 'exec bash /opt/job/login.sh'
	event exit "$?"
done
exec sleep infinity
