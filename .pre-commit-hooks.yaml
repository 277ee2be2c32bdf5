- id: cardshare-check
  name: cardshare check
  description: Refuses a bad GPU share before it reaches a cluster.
  language: python
  entry: cardshare check
  files: (^|/)(manifests|k8s|kubernetes|deploy)/.*\.(ya?ml|json)$
  # Helm's own files are not Kubernetes objects.
  exclude: (^|/)(templates/|Chart\.yaml$|values[^/]*$|kustomization\.yaml$)
