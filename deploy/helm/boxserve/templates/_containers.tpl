{{- define "boxserve.serverArgs" -}}
{{- $server := .Values.server }}
{{- $host := ternary (printf "[%s]" $server.host) $server.host (contains ":" $server.host) -}}
- serve
- --models=/models
{{- range $name, $port := $server.ports }}
- --{{ $name }}={{ $host }}:{{ $port }}
{{- end }}
- --fallback={{ ternary "on" "off" $server.fallback }}
- --max-connection-age={{ int $server.maxConnectionAgeSeconds }}s
- --shutdown-delay={{ int .Values.rollout.shutdownDelaySeconds }}s
- --log-format={{ $server.logFormat }}
{{- with $server.stallTimeout }}
- --stall-timeout={{ . }}
{{- end }}
{{- with .Values.models.load }}
- --load={{ . }}
{{- end }}
{{- with .Values.models.memoryLimit }}
- --model-memory-limit={{ . }}
{{- end }}
{{- if .Values.gpu.enabled }}
{{- /* Not "auto": a GPU that was asked for and is absent is counted, and raises an alert. */}}
- --device=cuda
- --precision={{ .Values.gpu.precision }}
- --liveness={{ ternary "gpu" "process" .Values.gpu.restartWhenLost }}
{{- else }}
- --device=cpu
{{- end }}
{{- with .Values.models.default }}
- {{ print "--default-model=" . | quote }}
{{- end }}
{{- if .Values.models.config }}
- --model-config=/etc/boxserve/model-config
{{- end }}
{{- if .Values.tls.secretName }}
- --tls-cert=/etc/boxserve/tls/tls.crt
- --tls-key=/etc/boxserve/tls/tls.key
{{- end }}
{{- if .Values.tls.clientCaSecretName }}
- --tls-client-ca=/etc/boxserve/client-ca/ca.crt
{{- end }}
{{- if .Values.token.secretName }}
- --token-file=/etc/boxserve/token/{{ .Values.token.key }}
{{- end }}
{{- range $server.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "boxserve.serverResources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- if .Values.gpu.enabled }}
{{- $gpus := dict .Values.gpu.resourceName .Values.gpu.count }}
{{- $_ := set $resources "limits" (merge $gpus ($resources.limits | default dict)) }}
{{- end }}
{{- toYaml $resources }}
{{- end }}

{{/* Fill the model folder before the server starts. */}}
{{- define "boxserve.initContainers" -}}
{{- $models := .Values.models }}
{{- if $models.image }}
- name: copy-models
  image: {{ quote $models.image }}
  command: [cp, -RL, {{ print (trimSuffix "/" $models.imagePath) "/." | quote }}, /mnt/boxserve]
  resources: {{- toYaml $models.initResources | nindent 4 }}
  securityContext: {{- toYaml .Values.securityContext | nindent 4 }}
  volumeMounts:
    - {name: models, mountPath: /mnt/boxserve}
{{- end }}
{{- range include "boxserve.pulled" . | splitList " " | compact }}
- name: pull-{{ regexReplaceAll "[^a-z0-9]+" (lower .) "-" }}
  image: {{ include "boxserve.exporterImage" $ | quote }}
  imagePullPolicy: {{ $.Values.image.pullPolicy }}
  args: [pull, {{ quote . }}, --to=/models]
  {{- with $models.pullEnv }}
  env: {{- toYaml . | nindent 4 }}
  {{- end }}
  terminationMessagePolicy: FallbackToLogsOnError
  resources: {{- toYaml $models.initResources | nindent 4 }}
  securityContext: {{- toYaml $.Values.securityContext | nindent 4 }}
  volumeMounts:
    - {name: models, mountPath: /models}
    - {name: tmp, mountPath: /tmp}
{{- end }}
{{- end }}
