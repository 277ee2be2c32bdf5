# Two containers on one card, under one cap, beside a third that gets no card.
apiVersion: v1
kind: Pod
metadata:
  name: workstation
  annotations:
    cardshare/gpu_mem: 2Gi             # for the pod as a whole
    cardshare/containers: display,app  # without this, every app container but the known sidecars
spec:
  containers:
    - name: display
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, infinity]
      env:
        - {name: NVIDIA_DRIVER_CAPABILITIES, value: all}  # kept as you wrote it
    - name: app
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, infinity]
    - name: logs
      image: busybox:1.37
      command: [sleep, infinity]
