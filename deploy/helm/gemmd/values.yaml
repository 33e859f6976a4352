image:
  # Required: where you have pushed the image of deploy/Dockerfile.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each replica is a server of its own, with its own GPUs, matrices and jobs.
replicas: 1
# For each replica.
gpus: 1
# The device plugin's name for them. A MIG slice may have one such as nvidia.com/mig-1g.10gb.
gpuResource: nvidia.com/gpu
# Both the request and the limit. gemmd takes half for operands and results, unless flags has host-memory.
memory: 16Gi
# A request. There is no limit, which would throttle transfers.
cpu: 4

# A volume for each replica, with its named matrices and the results of submitted jobs. Kubernetes
# cannot change these in a StatefulSet, so see docs/deploy.md before you change them in a release.
persistence:
  # false keeps nothing on disk.
  enabled: true
  # In Gi or Ti. gemmd may fill 85% of it, unless flags has disk.
  size: 32Gi
  # Empty means the cluster's default.
  storageClass: ""

# Names of Secrets in the release's namespace. gemmd needs tlsSecret and one of the other two.
# Has tls.crt and tls.key.
tlsSecret: ""
# Has tokens, with NAME TOKEN on each line.
tokensSecret: ""
# Has ca.crt, which signs the certificates of clients.
clientCaSecret: ""
# Run without them, open to whoever reaches the pods.
insecure: false

# How long a pod that is told to stop goes on with what it has accepted. It is killed 15 s later.
graceSeconds: 30
# How many pods may be evicted at once.
maxUnavailable: 1

# Who may reach the metrics port, as the "from" of a NetworkPolicy. Empty means anyone.
metricsFrom: []

# More flags of gemmd, without their dashes, such as caller-memory: 2GiB.
flags:
  log-format: json

# "nvidia", where that is not the nodes' default runtime.
runtimeClassName: ""
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
affinity: {}
tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
