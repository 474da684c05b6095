{{- $sandboxes := include "berm.sandboxes" . }}
# The right to make any pod is the right to any node. This leaves pods with no more privilege than berm's.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $sandboxes | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ $sandboxes | quote }}}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    - name: capabilities
      expression: variables.containers.map(c, c.?securityContext.?capabilities.?add.orValue([]))
  validations:
    - message: a sandbox shares no namespace or port with its node
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) &&
        variables.containers.all(c, !has(c.ports))
    - message: a sandbox has no volume but emptyDir, no token and no variable from elsewhere
      expression: >-
        object.spec.?volumes.orValue([]).all(v, has(v.emptyDir)) && !object.spec.?automountServiceAccountToken.orValue(true) &&
        variables.containers.all(c, !has(c.envFrom) && c.?env.orValue([]).all(e, !has(e.valueFrom)))
    - message: a sandbox asks nothing more of its node
      # The kubelet would dial a probe's or a hook's host, and runtimes take settings from annotations.
      expression: >-
        !has(object.spec.resourceClaims) && !object.spec.?securityContext.?seLinuxOptions.hasValue() &&
        object.metadata.?annotations.orValue({}).all(key, !key.matches('^(dev[.]gvisor|io[.]katacontainers|io[.]kubernetes[.]cri|k8s[.]v1[.]cni|v1[.]multus-cni|cdi[.]k8s)[./-]')) &&
        variables.containers.all(c, !has(c.lifecycle) && !has(c.livenessProbe) && !has(c.readinessProbe) && !has(c.startupProbe) &&
        !c.?securityContext.?seLinuxOptions.hasValue())
    - message: a sandbox is not privileged, and has only berm's capabilities
      expression: >-
        variables.containers.all(c, !c.?securityContext.?privileged.orValue(false)) &&
        variables.capabilities.all(list, list.all(name, name in ['CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'KILL', 'SETGID', 'SETUID',
        'NET_BIND_SERVICE', 'SYS_RESOURCE', 'SYS_ADMIN', 'NET_ADMIN', 'SYS_CHROOT', 'MKNOD', 'SETPCAP']))
    - message: a sandbox has one of the RuntimeClasses in the chart's values
      # The witnesses have the default runtime, and no privilege.
      expression: >-
        has(object.spec.runtimeClassName) ? object.spec.runtimeClassName in {{ include "berm.classes" . }} :
        {{ eq (get .Values.classes "container") "default" }} || object.spec.?securityContext.?seccompProfile.type.orValue('') == 'RuntimeDefault' &&
        variables.capabilities.all(list, size(list) == 0) &&
        variables.containers.all(c, c.?securityContext.?runAsNonRoot.orValue(false) && !c.?securityContext.?allowPrivilegeEscalation.orValue(true) &&
        !has(c.securityContext.seccompProfile))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $sandboxes | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
spec:
  policyName: {{ $sandboxes | quote }}
  validationActions: [Deny]
