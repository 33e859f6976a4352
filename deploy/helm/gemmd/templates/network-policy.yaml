{{- with .Values.metricsFrom -}}
# The probes come from the pod's own node, which no policy shuts out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "gemmd.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "gemmd.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gemmd.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
    - ports: [{port: metrics}]
      from:
        {{- toYaml . | nindent 8 }}
{{- end }}
