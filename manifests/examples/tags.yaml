# Tags say who may share a card. An empty card always qualifies.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ranker
spec:
  replicas: 2
  selector:
    matchLabels: {app: ranker}
  template:
    metadata:
      labels: {app: ranker}
      annotations:
        cardshare/gpu_mem: 1Gi
        cardshare/sched_anti-affinity: ranker  # never two with this tag on one card
        cardshare/sched_affinity: search       # join a card in use only if it has this tag
        cardshare/sched_exclusion: production  # all pods on the card have this tag
    spec:
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, infinity]
