# A musterd on each node. Build the image from the Dockerfile, and name your registry's copy here.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: musterd}
spec:
  selector: {matchLabels: {app: musterd}}
  template:
    metadata: {labels: {app: musterd}}
    spec:
      hostNetwork: true
      # Lets the daemon watch the pods' processes. Without it, the daemon sees only their connections.
      hostPID: true
      # Nodes with accelerators are usually tainted.
      tolerations: [{operator: Exists}]
      containers:
        - name: musterd
          image: muster:0.1.0
          command: [musterd]
          securityContext: {capabilities: {drop: [ALL]}, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: run, mountPath: /run/muster}
            - {name: state, mountPath: /var/lib/muster}
      volumes:
        - {name: run, hostPath: {path: /run/muster, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/muster, type: DirectoryOrCreate}}
