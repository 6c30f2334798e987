# Grows on CPU use or on waiting requests. Needs the Prometheus Operator and a custom metrics
# adapter.
autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 16
  targetQueueDepth: 4
monitoring:
  serviceMonitor: {enabled: true}
  alerts: {enabled: true}
  dashboard: {enabled: true}
