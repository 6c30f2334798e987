{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- $targets := include "boxserve.scalingTargets" $ | fromYaml }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "boxserve.metadata" (list $ "" dict) | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "boxserve.fullname" $ | quote }}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    {{- with $targets.cpuPercent }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ . }}}
    {{- end }}
    {{- with $targets.queueDepth }}
    - type: Pods
      pods:
        metric: {name: boxserve_queue_depth}
        target: {type: AverageValue, averageValue: {{ quote . }}}
    {{- end }}
  {{- with .behavior }}
  behavior: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
