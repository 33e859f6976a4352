apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "gemmd.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gemmd.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  # A pod whose GPU has failed must not keep its node from being drained for repair.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gemmd.selector" . | nindent 6 }}
