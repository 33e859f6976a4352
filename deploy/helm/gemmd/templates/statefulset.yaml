{{- include "gemmd.check" .Values -}}
{{- include "gemmd.checkUpgrade" . -}}
{{- $volume := include "gemmd.volume" . | fromYaml -}}
{{- $secrets := or .Values.tlsSecret .Values.tokensSecret -}}
# Clients map a matrix's name to a server by the list of servers, so pods need names that last.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "gemmd.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gemmd.labels" . | nindent 4 }}
spec:
  serviceName: {{ include "gemmd.name" . }}
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "gemmd.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "gemmd.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # The variables of a Service named gemmd would begin with GEMMD_, as the daemon's own do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.graceSeconds 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would visit every stored file, and open it to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      {{- range $key := list "runtimeClassName" "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: gemmd
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --devices={{ until (int .Values.gpus) | join "," }}
            - --grace={{ int .Values.graceSeconds }}s
            {{- if $volume }}
            - --data-dir=/var/lib/gemmd/data
            {{- if not (hasKey (.Values.flags | default dict) "disk") }}
            - --disk={{ include "gemmd.disk" $volume.size }}
            {{- end }}
            {{- else }}
            - --data-dir=none
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --tls-cert=/secrets/tls.crt
            - --tls-key=/secrets/tls.key
            {{- end }}
            {{- if .Values.clientCaSecret }}
            - --tls-client-ca=/secrets/ca.crt
            {{- end }}
            {{- if .Values.tokensSecret }}
            - --tokens=/secrets/tokens
            {{- end }}
            {{- if .Values.insecure }}
            - --insecure
            {{- end }}
            {{- range $flag, $value := .Values.flags }}
            - {{ printf "--%s=%v" $flag (ternary $value (int64 $value) (kindIs "string" $value)) | quote }}
            {{- end }}
          ports:
            - name: grpc
              containerPort: 50051
            - name: metrics
              containerPort: 9464
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: {{ .Values.cpu | quote }}
              memory: {{ .Values.memory | quote }}
            limits:
              memory: {{ .Values.memory | quote }}
              {{- /* An upgrade with --reuse-values may lack the value. */}}
              {{ .Values.gpuResource | default "nvidia.com/gpu" | quote }}: {{ .Values.gpus }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          {{- if or $volume $secrets }}
          volumeMounts:
          {{- end }}
          {{- if $volume }}
            - {name: data, mountPath: /var/lib/gemmd}
          {{- end }}
          {{- if $secrets }}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - name: secrets
          projected:
            defaultMode: 288 # 0440, for the fsGroup.
            sources:
              {{- with .Values.tlsSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- end }}
              {{- with .Values.clientCaSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: ca.crt, path: ca.crt}]
              {{- end }}
              {{- with .Values.tokensSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: tokens, path: tokens}]
              {{- end }}
          {{- end }}
  {{- with $volume }}
  # No upgrade may change this, so it has no labels. Its claims get those of the selector.
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .size }}
  {{- end }}
