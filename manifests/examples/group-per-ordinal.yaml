# One group for each ordinal: render-0 shares a card with encode-0, and render-1 with encode-1.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: render
spec:
  replicas: 2
  serviceName: render
  selector:
    matchLabels: {app: render}
  template:
    metadata:
      labels: {app: render}
      annotations:
        cardshare/gpu_mem: 2Gi
        cardshare/shared_device: seat-{ordinal}
    spec:
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, infinity]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: encode
spec:
  replicas: 2
  serviceName: encode
  selector:
    matchLabels: {app: encode}
  template:
    metadata:
      labels: {app: encode}
      annotations:
        cardshare/gpu_mem: 1Gi
        cardshare/shared_device: seat-{ordinal}
    spec:
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, infinity]
