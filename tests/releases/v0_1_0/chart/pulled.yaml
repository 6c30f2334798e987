image: {tag: one, exporterTag: two}
replicas: 3
models:
  pull: [yolo11s, face_yolov8n]
  pullEnv: [{name: HF_HOME, value: /tmp/hub}]
  initResources: {limits: {memory: 6Gi}}
tls: {secretName: server-tls}
test: {publicCa: true}
