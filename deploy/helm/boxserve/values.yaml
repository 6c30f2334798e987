image:
  # Required: where you pushed the images. docs/deploying.md says how to build them.
  repository: ""
  # Defaults to VERSION-cpu, or VERSION-cuda with gpu.enabled.
  tag: ""
  # Runs models.pull. Defaults to VERSION-exporter.
  exporterTag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

nameOverride: ""
fullnameOverride: ""

# Ignored with autoscaling.enabled.
replicas: 1

# Set one of volume, image and pull. With none, yolo11n (AGPL-3.0) is pulled.
models:
  # Any volume source, such as {persistentVolumeClaim: {claimName: models}}. Mounted read-only.
  volume: {}
  # The model folder inside that volume.
  subPath: ""
  # An image that holds the model folder at imagePath, and has `cp`.
  image: ""
  imagePath: /models
  # Names from `boxserve-models list`, downloaded and exported whenever a pod starts.
  pull: []
  # For the containers that pull: HF_ENDPOINT, HF_TOKEN, https_proxy.
  pullEnv: []
  # For the containers that pull or copy.
  initResources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}
  # Answers requests that name no model.
  default: ""
  # Each model's YAML, by name, such as {yolo11n: {min_score: 0.4}}.
  config: {}
  # on-demand loads each model at its first request. Empty is the server's default, eager.
  load: ""
  # Loaded models beyond this much, such as 2Gi, are evicted, least recently used first. Keep it
  # well below resources.limits.memory. Empty sets no limit.
  memoryLimit: ""

gpu:
  enabled: false
  count: 1
  resourceName: nvidia.com/gpu
  # Often "nvidia", where that is not the nodes' default runtime.
  runtimeClassName: ""
  # fp32, tf32, fp16 or bf16 on GPUs; int8 on the CPU, for calibrated models.
  precision: fp32
  # Restart a pod that has lost its GPU. Otherwise it serves from the CPU until it is replaced.
  restartWhenLost: true
  # Added to `tolerations`.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

server:
  # "::" on an IPv6 or dual-stack cluster.
  host: 0.0.0.0
  ports: {grpc: 50051, http: 8051, metrics: 9051}
  # With false, a step down to the CPU or to another precision is an error.
  fallback: true
  # A gRPC client looks for new pods whenever a connection ends.
  maxConnectionAgeSeconds: 60
  # How long a GPU or a model may be stuck on one run. Empty is the server's default, 2m.
  stallTimeout: ""
  logFormat: json
  # Other flags of `boxserve serve`, such as --max-batch=16.
  extraArgs: []
  extraEnv: []

# Running pods take up changes to these three Secrets.
tls:
  # A Secret with tls.crt and tls.key. Turns TLS on for gRPC and HTTP.
  secretName: ""
  # A Secret with ca.crt. Clients must then show a certificate that it signed.
  clientCaSecretName: ""

token:
  # A Secret that holds the bearer token that clients must send.
  secretName: ""
  key: token

rollout:
  # Keep the sum of these two above the cluster's DNS cache time, usually 30 s, so that a client
  # learns of the new pod before the old one closes.
  minReadySeconds: 20
  # How long a pod that was told to stop goes on taking requests.
  shutdownDelaySeconds: 15
  # How long it then has to answer them.
  drainSeconds: 45
  # How long a pod has to load and warm its models.
  startupSeconds: 600
  # Without a spare GPU, use maxSurge 0, maxUnavailable 1 and two replicas or more.
  maxSurge: 1
  maxUnavailable: 0

# The server sizes its threads from the CPU limit; without one it uses the whole node.
resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {cpu: "2", memory: 4Gi}

service:
  type: ClusterIP
  annotations: {}

autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 8
  # Of the CPU request. 0 turns it off. auto is 80, but off for GPU pods that scale on their queue.
  targetCpuPercent: auto
  # Waiting requests for each pod; needs a custom metrics adapter. 0 turns it off. auto is off, but
  # 4 for GPU pods that are given no CPU target.
  targetQueueDepth: auto
  behavior: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: false
  # Who may call gRPC and HTTP: by default, the release's namespace.
  clients:
    - podSelector: {}
  # Who may read the metrics.
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # The server opens no connection. Pods that pull models are also allowed DNS and HTTPS.
  extraEgress: []

monitoring:
  # These two need the Prometheus Operator, which usually selects them by a label.
  serviceMonitor: {enabled: false, interval: 15s, labels: {}}
  alerts: {enabled: false, labels: {}}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# How `helm test` connects under TLS.
test:
  # A Secret with the ca.crt that signed the server's certificate. Defaults to tls.secretName.
  caSecretName: ""
  # Trust the public authorities instead.
  publicCa: false
  # A name on the server's certificate. Defaults to SERVICE.NAMESPACE.svc.
  serverName: ""
  # With tls.clientCaSecretName: a Secret with a client's tls.crt and tls.key. Defaults to
  # tls.secretName.
  clientSecretName: ""

# Together these meet the restricted Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

serviceAccountName: ""
priorityClassName: ""
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
# Defaults to spreading over nodes where possible.
topologySpreadConstraints: []
