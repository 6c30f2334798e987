# One GPU for each pod, with the models on a volume that all of them can mount.
gpu:
  enabled: true
  runtimeClassName: nvidia
  precision: fp16
models:
  volume:
    persistentVolumeClaim: {claimName: models}
resources:
  requests: {cpu: "2", memory: 4Gi}
  limits: {cpu: "4", memory: 8Gi}
