{{- $sandboxes := include "berm.sandboxes" . }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $sandboxes | quote }}
  labels:
    {{- include "berm.labels" . | nindent 4 }}
    # A pod starts with capabilities that no other level allows. The admission policy narrows this.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: {{ $sandboxes | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# A server starts by trying a sandbox's labels against two witnesses. So that
# only the sandbox's side can be what stops a connection, theirs allows it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: witnesses
  namespace: {{ $sandboxes | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
spec:
  podSelector: {matchLabels: {berm/role: witness}}
  policyTypes: [Ingress, Egress]
  ingress: [{from: [{podSelector: {}}]}]
  egress: [{to: [{podSelector: {}}]}]
{{- with .Values.sandboxes.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: berm
  namespace: {{ $sandboxes | quote }}
  labels: {{- include "berm.labels" $ | nindent 4 }}
spec:
  hard: {{ toJson . }}
{{- end }}
