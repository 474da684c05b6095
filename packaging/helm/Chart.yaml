apiVersion: v2
name: berm
description: A berm server, whose sandboxes are pods
type: application
# `make dist` sets this.
version: 0.0.0
kubeVersion: ">=1.30.0-0"
