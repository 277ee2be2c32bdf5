# Replicas that each have their own share. They are packed, so that whole cards stay free.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 2
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
      annotations:  # on the template: on the Deployment itself they are refused
        cardshare/gpu_mem: 4Gi
        cardshare/gpu_request: "0.1"
    spec:
      containers:
        - name: server
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, infinity]
