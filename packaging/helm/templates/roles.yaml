{{- $sandboxes := include "berm.sandboxes" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berm
  namespace: {{ $sandboxes | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, list, watch]}
  # The control stream. It is a GET where only WebSockets pass.
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  # Why a node can't start a pod.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # The lease that owns the pods.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete, list, patch]}
  # To see that none lets a sandbox out.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berm
  namespace: {{ $sandboxes | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berm}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}]
{{- /* With no names, the rule would be for every class. */}}
{{- if ne (include "berm.classes" .) "[]" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $sandboxes | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
rules:
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get], resourceNames: {{ include "berm.classes" . }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $sandboxes | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $sandboxes | quote }}}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
