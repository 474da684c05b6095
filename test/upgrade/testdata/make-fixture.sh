#!/bin/sh
# Writes a fixture: the state folder that a released berm leaves, and the ids and keys that its clients would hold.
# It runs as root, in a network namespace with no route out and a mount namespace. Every key in it is made here, for the test.
#
#   unshare -nm ./make-fixture.sh RELEASED_BIN_FOLDER OUT.tar.gz
set -eu
PATH=$1:$PATH out=$(realpath "$2") here=$(realpath "$(dirname "$0")") work=$(mktemp -d)
export BERM_HOME="$work/state"
cd "$work"
ip link set lo up
# An online sandbox's saved disk has a copy of the host's certificates, which would be most of the fixture.
openssl req -x509 -newkey ed25519 -nodes -subj /CN=fixture -keyout /dev/null -out ca.pem 2>/dev/null
mount --bind ca.pem /etc/ssl/certs/ca-certificates.crt
unset SSL_CERT_FILE
python3 -m http.server -b 127.0.0.1 80 2>/dev/null &
mock=$!
trap 'kill $mock; rm -r "$work"' EXIT

serve() {
	berm serve -p "$here/ceiling.yaml" --tier container --accept-risk 'a test' --pool 0 --log-level error &
	server=$!
	until curl -sf 127.0.0.1:7376/health >/dev/null; do sleep 0.1; done
}
call() { curl -sSf -H "X-API-Key: $key" -H 'Content-Type: application/json' -d "$2" "127.0.0.1:7376$1"; }
field() { python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"; }
inside() { BERM_SERVER=127.0.0.1:7376 BERM_API_KEY=$key berm exec "$1" -- sh -ec "$2"; }

mkdir -p root/etc root/srv && echo 'from the image' >root/srv/note && echo 'GREETING=hello' >root/etc/environment
berm image import root notes
echo 'went in' >in.txt
berm run --tier container --in in.txt --out out.txt -- sh -c 'tr a-z A-Z <in.txt | tee out.txt'

serve
berm tenant set acme --max-sandboxes 7 --budget 100 --per day
key=$(berm key create --tenant acme --label ci) operator=$(berm key create --role operator)
berm key create --tenant acme --json >revoked.json && berm key revoke "$(field id <revoked.json)"
first=$(berm env --dotenv | sed -n 's/^BERM_API_KEY=//p')
interrupted=$(call /sandboxes '{"templateID": "base"}' | field sandboxID)
inside "$interrupted" 'echo before the crash'
kill -9 $server
wait $server || true

serve
call /v3/templates '{"name": "site"}' >template.json
build=templates/$(field templateID <template.json)/builds/$(field buildID <template.json)
call "/v2/$build" '{"fromTemplate": "base", "steps": [{"type": "ENV", "args": ["WORD", "built"]}, {"type": "RUN", "args": ["echo from the template >/home/user/page"]}]}'
until curl -sSf -H "X-API-Key: $key" "127.0.0.1:7376/$build/status" | grep -q '"ready"'; do sleep 0.1; done

call /volumes '{"name": "plain"}' >volume.json
id=$(call /sandboxes '{"templateID": "base", "envVars": {"WORD": "saved"}, "volumeMounts": [{"name": "plain", "path": "/mnt/v"}]}' | field sandboxID)
inside "$id" 'echo from the snapshot >f; ln -s /etc/passwd link; cd /mnt/v; mkdir bin; printf "#!/bin/sh\necho ran\n" >bin/run; chmod 755 bin/run; ln -s bin/run run'
call "/sandboxes/$id/snapshots" '{"name": "ready", "memory": false}' >/dev/null

call /volumes '{"name": "held"}' >held.json
call /sandboxes '{"templateID": "base", "metadata": {"job": "nightly"}, "volumeMounts": [{"name": "held", "path": "/mnt/v"}]}' >paused.json
paused=$(field sandboxID <paused.json)
inside "$paused" 'echo from the pause >f; echo stored >/mnt/v/note; ln -s /usr/bin/env /mnt/v/absolute
	curl -s -d "" -o /dev/null http://api.test/task -o /dev/null http://api.test/day'
call "/sandboxes/$paused/pause" '{"memory": false}'
kill $server && wait $server

berm audit head >head.txt
berm audit key >key.pem
cat >clients.json <<EOF
{"First": "$first", "Agent": "$key", "Operator": "$operator", "Revoked": "$(field key <revoked.json)", "Interrupted": "$interrupted",
 "Volume": $(cat volume.json), "Held": $(cat held.json), "Paused": $(cat paused.json)}
EOF
# A paused sandbox knows its volume by the files' times, which this format keeps to the nanosecond.
tar -czf "$out" --format posix --numeric-owner --exclude state/cache state clients.json head.txt key.pem
