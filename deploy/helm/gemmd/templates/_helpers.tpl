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

{{/*
The persistence values as YAML, or nothing if that is off. The defaults of values.yaml are repeated,
since an upgrade with --reuse-values may lack them.
*/}}
{{- define "gemmd.volume" -}}
{{- $given := .Values.persistence | default dict }}
{{- if dig "enabled" true $given }}
size: {{ $given.size | default "32Gi" }}
storageClass: {{ $given.storageClass | default "" | quote }}
{{- end }}
{{- end }}

{{/* The budget for a volume of this size. The rest is for the file system and its reserved blocks. */}}
{{- define "gemmd.disk" -}}
{{- $mebibytes := mul (regexFind "^[0-9]+" . | atoi) (ternary 1048576 1024 (hasSuffix "Ti" .)) -}}
{{ div (mul $mebibytes 85) 100 }}MiB
{{- end }}

{{/* Kubernetes would refuse this halfway through the upgrade, and not say what to do. */}}
{{- define "gemmd.checkUpgrade" -}}
{{- $name := include "gemmd.name" . }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- if ne (empty .spec.volumeClaimTemplates) (empty (include "gemmd.volume" $)) }}
{{- fail (printf "a StatefulSet cannot gain or lose a volume. To leave it as it is, set persistence.enabled=%t. Otherwise run `kubectl -n %s delete statefulset %s --cascade=orphan`, upgrade again, and then delete the pods one by one, from %s-0 up" (not (empty .spec.volumeClaimTemplates)) $.Release.Namespace $name $name) }}
{{- end }}
{{- end }}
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
{{- range list "listen" "metrics" "devices" "grace" "tls-cert" "tls-key" "tls-client-ca" "tokens" "insecure" "data-dir" }}
{{- if hasKey ($.flags | default dict) . }}
{{- fail (printf "flags may not have %s, which the chart sets from its other values" .) }}
{{- end }}
{{- end }}
{{- end }}
