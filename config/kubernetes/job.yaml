# A job of 8 ranks, one in each pod, that runs Muster's benchmark. For your own, change the image
# and what follows the "--". The job's secret comes first:
#   kubectl create secret generic train --from-literal=token="$(openssl rand -hex 16)"
apiVersion: v1
kind: Service
metadata: {name: train}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: rank
          image: muster:0.1.0
          command: [muster, run, --, muster, bench, all_reduce]
          env:
            - {name: MUSTER_ROOT, value: "train-0.train:29800"}
            - {name: MUSTER_WORLD_SIZE, value: "8"}
            - {name: MUSTER_JOB, value: train}
            - {name: MUSTER_TOKEN, valueFrom: {secretKeyRef: {name: train, key: token}}}
          volumeMounts: [{name: run, mountPath: /run/muster}]
      volumes: [{name: run, hostPath: {path: /run/muster, type: DirectoryOrCreate}}]
