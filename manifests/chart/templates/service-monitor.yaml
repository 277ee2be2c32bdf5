{{- if .Values.monitoring.serviceMonitor }}
{{- range $component := list "scheduler" "agent" }}
---
# Only for Prometheus to find the pods by.
apiVersion: v1
kind: Service
metadata:
  {{- include "cardshare.metadata" (list $ $component) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "cardshare.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: metrics, port: 80, targetPort: metrics}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: cardshare
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "cardshare.labels" (list . "monitoring") | nindent 4 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cardshare
  endpoints:
    - port: metrics
      # The agent's "namespace" and "pod" are those of the share pod, not the agent's own.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
    - port: https
      scheme: https
      # The webhook's CA is private and rotates. A scrape sends no credential.
      tlsConfig: {insecureSkipVerify: true}
{{- end }}
