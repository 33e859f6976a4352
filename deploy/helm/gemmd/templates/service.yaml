apiVersion: v1
kind: Service
metadata:
  name: {{ include "gemmd.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gemmd.labels" . | nindent 4 }}
spec:
  # A matrix or job lives in one pod, so the client must choose the pod, and not a proxy.
  clusterIP: None
  # A draining pod still has results to hand out. The client itself sends it no new work.
  publishNotReadyAddresses: true
  selector:
    {{- include "gemmd.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
    - name: metrics
      port: 9464
      targetPort: metrics
