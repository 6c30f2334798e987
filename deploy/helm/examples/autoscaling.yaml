# Grows on waiting requests, and without a GPU on CPU use too. Needs the Prometheus Operator and a
# custom metrics adapter.
autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 16
  targetQueueDepth: 4
monitoring:
  serviceMonitor: {enabled: true}
  alerts: {enabled: true}
  dashboard: {enabled: true}
