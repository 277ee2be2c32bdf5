apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cardshare.metadata" (list . "settings") | nindent 2 }}
data:
  settings.yaml: |
    {{- include "cardshare.settings" . | nindent 4 }}
