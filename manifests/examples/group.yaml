# A group: every pod with the same shared_device key runs on one physical card.
# desktop-0 goes only to a card with room for all three, and the others' room is held for them.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: desktop
spec:
  replicas: 3
  serviceName: desktop
  selector:
    matchLabels: {app: desktop}
  template:
    metadata:
      labels: {app: desktop}
      annotations:
        cardshare/gpu_mem: 2Gi  # for each pod
        cardshare/gpu_request: "0.2"
        cardshare/shared_device: desktop
    spec:
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, infinity]
