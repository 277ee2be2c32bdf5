# A gpushare manifest, unchanged. The amount is now a cap that holds.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: from-gpushare
spec:
  replicas: 2
  selector:
    matchLabels: {app: from-gpushare}
  template:
    metadata:
      labels: {app: from-gpushare}
    spec:
      containers:
        - name: main
          image: nvidia/cuda:12.4.1-base-ubuntu22.04
          command: [sleep, infinity]
          resources:
            limits:
              aliyun.com/gpu-mem: 2  # GiB, or MiB with the setting gpushareUnit
