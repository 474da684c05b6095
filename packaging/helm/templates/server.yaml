{{- $v := .Values }}
{{- $image := required "image must name berm's own, which `make dist` builds: --set image=REGISTRY/berm:VERSION" $v.image }}
{{- $args := list "serve" "--listen=:7376" "--policy=/etc/berm/policy.yaml" (print "--kube-namespace=" (include "berm.sandboxes" .)) (print "--kube-image=" $image) }}
{{- $args = concat $args (list (print "--kube-gpu=" $v.sandboxes.gpu) (print "--pool=" (int $v.sandboxes.pool)) (print "--max-sandboxes=" (int $v.sandboxes.max))) }}
{{- range $tier := list "container" "gvisor" "microvm" }}
  {{- $class := get $v.classes $tier }}
  {{- if and (ne $tier "container") (eq $class "default") }}{{ fail (print "classes." $tier " must name a RuntimeClass: only container can have the default runtime") }}{{ end }}
  {{- if ne $class "default" }}
    {{- $args = append $args (print "--kube-class=" $tier "=" (default "none" $class)) }}
  {{- end }}
{{- end }}
{{- range $flag, $value := dict "tier" $v.tier "accept-risk" $v.acceptRisk "overcommit" $v.sandboxes.overcommit "domain" $v.server.domain }}
  {{- if $value }}{{ $args = append $args (print "--" $flag "=" $value) }}{{ end }}
{{- end }}
{{- range $v.imagePullSecrets }}{{ $args = append $args (print "--kube-pull-secret=" .) }}{{ end }}
{{- if $v.server.tlsSecret }}
  {{- $args = concat $args (list "--tls-cert=/etc/berm-tls/tls.crt" "--tls-key=/etc/berm-tls/tls.key") }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
data:
  policy.yaml: {{ toPrettyJson $v.policy | toJson }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
spec:
  type: {{ $v.server.serviceType }}
  selector: {{- include "berm.labels" . | nindent 4 }}
  ports: [{name: api, port: 7376}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "berm.labels" . | nindent 4 }}
spec:
  # A state folder has one server. To grow, install more releases.
  replicas: 1
  serviceName: {{ .Release.Name | quote }}
  # So that an upgrade replaces a server that was refusing to start.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "berm.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berm.labels" . | nindent 8 }}
      annotations:
        berm/policy-sha256: {{ toJson $v.policy | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      automountServiceAccountToken: true
      # They would set BERM_ variables, for a release called berm.
      enableServiceLinks: false
      # It may be pausing sandboxes to its disk.
      terminationGracePeriodSeconds: 300
      nodeSelector: {{ toJson $v.server.nodeSelector }}
      tolerations: {{ toJson $v.server.tolerations }}
      {{- with $v.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: server
          image: {{ quote $image }}
          args:
            {{- range concat $args $v.server.args }}
            - {{ include "berm.argument" . }}
            {{- end }}
          env: {{ toJson $v.server.env }}
          envFrom: {{ toJson $v.server.envFrom }}
          ports: [{name: api, containerPort: 7376}]
          readinessProbe:
            httpGet: {path: /health, port: api, scheme: {{ if $v.server.tlsSecret }}HTTPS{{ else }}HTTP{{ end }}}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson $v.server.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            # It jails each gateway in a user namespace, which runtimes' default profiles deny.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: state, mountPath: /var/lib/berm}
            - {name: tmp, mountPath: /tmp}
            - {name: policy, mountPath: /etc/berm, readOnly: true}
            {{- if $v.server.tlsSecret }}
            - {name: tls, mountPath: /etc/berm-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: policy, configMap: {name: {{ .Release.Name | quote }}}}
        {{- with $v.server.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 288}}
        {{- end }}
        {{- if not $v.server.storage.size }}
        - {name: state, emptyDir: {}}
        {{- end }}
  {{- with $v.server.storage.size }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ toJson $v.server.storage.class }}
        resources: {requests: {storage: {{ quote . }}}}
  {{- end }}
