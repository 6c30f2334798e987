{{- define "boxserve.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Short enough for the longest suffix, "-dashboard". */}}
{{- define "boxserve.fullname" -}}
{{- $name := include "boxserve.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | replace "." "-" | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "boxserve.releaseLabels" -}}
app.kubernetes.io/name: {{ include "boxserve.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The component keeps the test pod out of the Services. */}}
{{- define "boxserve.selector" -}}
{{ include "boxserve.releaseLabels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "boxserve.labels" -}}
{{ include "boxserve.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes (list $ SUFFIX EXTRA_LABELS). */}}
{{- define "boxserve.metadata" -}}
{{- $root := index . 0 -}}
name: {{ print (include "boxserve.fullname" $root) (index . 1) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "boxserve.labels" $root | fromYaml) (index . 2) | toYaml | nindent 2 }}
{{- end }}

{{- define "boxserve.image" -}}
{{- $flavor := ternary "cuda" "cpu" .Values.gpu.enabled }}
{{- .Values.image.repository }}:{{ .Values.image.tag | default (printf "%s-%s" .Chart.AppVersion $flavor) }}
{{- end }}

{{- define "boxserve.exporterImage" -}}
{{ .Values.image.repository }}:{{ .Values.image.exporterTag | default (printf "%s-exporter" .Chart.AppVersion) }}
{{- end }}

{{/* The catalogue's names to pull, with spaces between; empty when the models come from elsewhere. */}}
{{- define "boxserve.pulled" -}}
{{- if not (or .Values.models.volume .Values.models.image) }}
{{- .Values.models.pull | default (list "yolo11n") | join " " }}
{{- end }}
{{- end }}

{{/* A ConfigMap's key cannot hold every character that a model's name can. */}}
{{- define "boxserve.configKey" -}}
{{- if regexMatch "^[-._a-zA-Z0-9]+$" . }}{{ . }}{{ else }}{{ sha256sum . | trunc 16 }}{{ end }}.yaml
{{- end }}

{{/* What the server's pod and the test's have in common. */}}
{{- define "boxserve.podSettings" -}}
automountServiceAccountToken: false
{{- /* A Service's variables would begin with BOXSERVE_, as the server's settings do. */}}
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with concat .Values.tolerations (ternary .Values.gpu.tolerations list .Values.gpu.enabled) }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes (list VOLUME SECRET KEY...). Only the named keys are mounted. Mount it whole: the
kubelet never updates a subPath, so a renewed certificate would not arrive. */}}
{{- define "boxserve.secretVolume" -}}
- name: {{ index . 0 }}
  secret:
    secretName: {{ index . 1 | quote }}
    items:
      {{- range slice . 2 }}
      - {key: {{ quote . }}, path: {{ quote . }}}
      {{- end }}
{{- end }}

{{/* The autoscaler's targets as YAML, with each "auto" settled. 0 is off. */}}
{{- define "boxserve.scalingTargets" -}}
{{- $cpu := .Values.autoscaling.targetCpuPercent | default 0 }}
{{- $queue := .Values.autoscaling.targetQueueDepth | default 0 }}
{{- $cpuIsAuto := kindIs "string" $cpu }}
{{- /* A GPU pod's CPU says little about its load. */}}
{{- if kindIs "string" $queue }}
{{- $queue = ternary 4 0 (and .Values.gpu.enabled (or $cpuIsAuto (empty $cpu))) }}
{{- end }}
{{- if $cpuIsAuto }}
{{- $cpu = ternary 0 80 (and .Values.gpu.enabled (not (empty $queue))) }}
{{- end }}
{{- toYaml (dict "cpuPercent" $cpu "queueDepth" $queue) }}
{{- end }}

{{/* Mistakes that the schema cannot explain well. */}}
{{- define "boxserve.validate" -}}
{{- if not .Values.image.repository }}
{{- fail "set image.repository to where you pushed the images; docs/deploying.md says how to build them." }}
{{- end }}
{{- with .Values.models }}
{{- if gt (len (compact (list .volume .image .pull))) 1 }}
{{- fail "set only one of models.volume, models.image and models.pull." }}
{{- end }}
{{- if and .subPath (not .volume) }}
{{- fail "models.subPath goes with models.volume." }}
{{- end }}
{{- end }}
{{- if and .Values.tls.clientCaSecretName (not .Values.tls.secretName) }}
{{- fail "tls.clientCaSecretName needs tls.secretName, the server's own certificate." }}
{{- end }}
{{- if lt (values .Values.server.ports | toStrings | uniq | len) 3 }}
{{- fail "the three server.ports must differ." }}
{{- end }}
{{- with .Values.autoscaling }}
{{- $targets := include "boxserve.scalingTargets" $ | fromYaml }}
{{- if and .enabled (not $targets.cpuPercent) (not $targets.queueDepth) }}
{{- fail "autoscaling needs autoscaling.targetCpuPercent or autoscaling.targetQueueDepth." }}
{{- end }}
{{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas." }}
{{- end }}
{{- end }}
{{- if and .Values.monitoring.alerts.enabled (not .Values.monitoring.serviceMonitor.enabled) }}
{{- fail "monitoring.alerts needs monitoring.serviceMonitor.enabled, whose series the rules select." }}
{{- end }}
{{- end }}
