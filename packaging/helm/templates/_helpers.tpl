{{- define "berm.sandboxes" -}}
{{- $name := .Values.sandboxes.namespace | default (print .Release.Name "-sandboxes") -}}
{{- if eq $name .Release.Namespace -}}
{{- fail "sandboxes.namespace can't be the release's own: the server may exec into every pod there" -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* The RuntimeClasses that are named, as a JSON list. */}}
{{- define "berm.classes" -}}
{{- without (values .Values.classes) "" "default" | uniq | sortAlpha | toJson -}}
{{- end -}}

{{/* An argument for a container. The kubelet would expand $(NAME) in it. */}}
{{- define "berm.argument" -}}
{{- . | replace "$" "$$" | toJson -}}
{{- end -}}

{{- define "berm.labels" -}}
app.kubernetes.io/name: berm
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}
