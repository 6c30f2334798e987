# Every value at something other than its default, but for the other two sources of models.
image: {repository: registry.test/boxserve, tag: one, exporterTag: two, pullPolicy: Always, pullSecrets: [login]}
nameOverride: named
fullnameOverride: full
replicas: 3
models:
  volume: {persistentVolumeClaim: {claimName: models}}
  subPath: live
  default: faces/small
  config:
    faces/small:
      {family: yolo, labels: [face], input_size: [384, 640], reduce_jpeg_to: 1280, color: bgr,
       min_score: 0.4, nms_iou: 0.6, max_detections: 50, device: [cuda, cpu], precision: bf16, max_batch: 4}
    rcnn: {labels: {"1": cat}, input_size: 640, min_size: 0, max_size: 900, device: cpu}
gpu:
  enabled: true
  count: 2
  resourceName: nvidia.com/mig-1g.10gb
  runtimeClassName: nvidia
  precision: fp16
  restartWhenLost: false
  tolerations: [{key: gpu, operator: Exists}]
server:
  host: "::"
  ports: {grpc: 5001, http: 5002, metrics: 5003}
  fallback: false
  maxConnectionAgeSeconds: 90
  logFormat: text
  extraArgs: [--max-batch=16]
  extraEnv: [{name: BOXSERVE_THREADS, value: "3"}]
tls: {secretName: server-tls, clientCaSecretName: client-ca}
token: {secretName: bearer, key: value}
rollout: {minReadySeconds: 7, shutdownDelaySeconds: 11, drainSeconds: 13, startupSeconds: 100, maxSurge: 0, maxUnavailable: 50%}
resources: {requests: {cpu: "3", memory: 3Gi}, limits: {cpu: "5", memory: 5Gi}}
service: {type: LoadBalancer, annotations: {a: b}}
autoscaling:
  {enabled: true, minReplicas: 2, maxReplicas: 5, targetCpuPercent: 70, targetQueueDepth: 2.5,
   behavior: {scaleDown: {stabilizationWindowSeconds: 30}}}
disruptionBudget: {enabled: true, maxUnavailable: 25%}
networkPolicy:
  enabled: true
  clients: [{podSelector: {matchLabels: {role: caller}}}]
  scrapers: [{podSelector: {matchLabels: {role: scraper}}}]
  extraEgress: [{ports: [{port: 8443}]}]
monitoring:
  serviceMonitor: {enabled: true, interval: 5s, labels: {c: d}}
  alerts: {enabled: true, labels: {e: f}}
  dashboard: {enabled: true, labels: {g: h}}
test: {caSecretName: test-ca, publicCa: false, serverName: boxserve.test, clientSecretName: test-client}
podSecurityContext: {runAsUser: 1000}
securityContext: {readOnlyRootFilesystem: false}
serviceAccountName: account
priorityClassName: high
podLabels: {i: j}
podAnnotations: {k: l}
nodeSelector: {m: o}
tolerations: [{key: spot, operator: Exists}]
affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}
topologySpreadConstraints: [{maxSkew: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]
