# The storage holds helmets.torchscript. Its name, not the service's, is the one in /v2/models/NAME.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: helmets
spec:
  predictor:
    model:
      modelFormat: {name: boxserve}
      protocolVersion: v2
      storageUri: pvc://models/helmets
