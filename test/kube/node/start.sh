#!/bin/bash
# Makes the VM rig a Kubernetes node, until it is stopped. A kubelet changes the kernel's settings, so run this nowhere else.
set -euo pipefail
[ -d /opt/job ] || { echo 'this is not the VM rig' >&2 && exit 1; }

for package in ./*.deb; do dpkg-deb -x "$package" packages; done
export PATH=$PWD/bin:$PWD/packages/usr/bin:$PWD/packages/usr/sbin:$PATH
modprobe -a virtio_net bridge veth tun overlay br_netfilter nft_queue nft_ct
touch /etc/hosts /etc/resolv.conf

# Pods are on the emulator's own network, where 10.0.2.2 is the control plane's loopback.
ip() { busybox ip "$@"; }
ip link add pods type bridge
ip link set eth0 master pods up
ip address add 10.0.2.15/24 dev pods
ip link set pods up
ip route add default via 10.0.2.2

# It enforces NetworkPolicies, once its account may read them.
mkdir -p /var/run/secrets/kubernetes.io && ln -s "$PWD/enforcer" /var/run/secrets/kubernetes.io/serviceaccount
KUBERNETES_SERVICE_HOST=10.0.2.2 KUBERNETES_SERVICE_PORT=6443 kube-network-policies -hostname-override localhost -disable-nri &

mkdir -p /var/lib/containerd && mount /dev/vdc /var/lib/containerd
containerd --config containerd.toml &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
exec kubelet --config kubelet.yaml --kubeconfig kubeconfig --hostname-override localhost --node-ip 10.0.2.15 --housekeeping-interval 5m
