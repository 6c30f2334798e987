# Lets an InferenceService ask for `modelFormat: {name: boxserve}`. Set the image before you apply it.
apiVersion: serving.kserve.io/v1alpha1
kind: ClusterServingRuntime
metadata:
  name: boxserve
spec:
  annotations:
    prometheus.kserve.io/port: "9051"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: boxserve
      autoSelect: true
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: REPOSITORY:0.2.0-cpu
      # KServe puts the model's storage at /mnt/models, and sends HTTP to port 8080.
      args:
        - serve
        - --models=/mnt/models
        - --http=0.0.0.0:8080
        - --grpc=0.0.0.0:9000
        - --metrics=0.0.0.0:9051
        - --log-format=json
        - --shutdown-delay=5s
      # The ports open before the models have loaded, so an open socket is not enough.
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
