# A manifest written for NVIDIA's time-slicing, unchanged. It needs two things, and without them
# its pods wait for a whole card from NVIDIA's device plugin:
#   the values   dialects: [kubeshare, gpushare, timeslicing]
#                timeSlicing: {gpuMem: 4Gi, replicas: 4}
#   the label    kubectl label namespace NAME cardshare/adopt=true
apiVersion: apps/v1
kind: Deployment
metadata:
  name: from-time-slicing
spec:
  replicas: 2
  selector:
    matchLabels: {app: from-time-slicing}
  template:
    metadata:
      labels: {app: from-time-slicing}
    spec:
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, infinity]
          resources:
            limits:
              nvidia.com/gpu: 1  # one slice: 4Gi and a quarter of a card's time
