# berm's own image, from `make dist`, in a registry that the cluster pulls from. It must be given.
image: ""
# Secrets to pull with. Both namespaces need them.
imagePullSecrets: []

# The ceiling, as in a policy file. Its image is the sandboxes', and comes from a registry.
policy:
  image: python:3.13-slim

# The RuntimeClass of each tier. "default" is the cluster's default runtime, and "" leaves the tier out.
classes:
  container: default
  gvisor: ""
  microvm: ""
# A tier to use in place of the planned one.
tier: ""
# Why it is tolerable to go below the floor, or to do without enforced NetworkPolicies.
acceptRisk: ""

sandboxes:
  # The chart makes it. It defaults to the release's name, with "-sandboxes".
  namespace: ""
  # How many pods to keep ready.
  pool: 2
  max: 1000
  # A pod requests its limits divided by this. It defaults to 8, or to 1 with several tenants.
  overcommit: null
  # The resource that a task with `needs: [gpu]` gets one of.
  gpu: nvidia.com/gpu
  # The `hard` of a ResourceQuota for the namespace, as in {pods: 200, requests.memory: 100Gi}.
  quota: {}

server:
  # As in a container: BERM_API_KEY, and the variables that the policy's secrets come from.
  env: []
  envFrom: []
  # More flags for `berm serve`.
  args: []
  domain: ""
  # A Secret of the type kubernetes.io/tls. Without one it serves plain HTTP.
  tlsSecret: ""
  serviceType: ClusterIP
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  # The state folder has the records, keys, budgets and paused sandboxes. With no size, it goes with the pod.
  storage:
    size: 20Gi
    class: null
