{{/* 52 characters leave room for the hash that a StatefulSet adds in a label of its pods. */}}
{{- define "gemmd.name" -}}
{{- $name := ternary .Release.Name (printf "%s-gemmd" .Release.Name) (contains "gemmd" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "gemmd.selector" -}}
app.kubernetes.io/name: gemmd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gemmd.labels" -}}
{{ include "gemmd.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* Refuses now what gemmd would refuse in a crash loop. */}}
{{- define "gemmd.check" -}}
{{- if not .image.repository }}
{{- fail "set image.repository to where you have pushed the image of deploy/Dockerfile" }}
{{- end }}
{{- if not (or .insecure (and .tlsSecret (or .tokensSecret .clientCaSecret))) }}
{{- fail "set tlsSecret and one of tokensSecret and clientCaSecret, or else insecure=true" }}
{{- end }}
{{- if and (or .tokensSecret .clientCaSecret) (not .tlsSecret) }}
{{- fail "a token or a client certificate needs tlsSecret" }}
{{- end }}
{{- range list "listen" "metrics" "devices" "grace" "tls-cert" "tls-key" "tls-client-ca" "tokens" "insecure" }}
{{- if hasKey ($.flags | default dict) . }}
{{- fail (printf "flags may not have %s, which the chart sets from its other values" .) }}
{{- end }}
{{- end }}
{{- end }}
