# One build on the cluster of cluster.yaml. A pod that replaces a lost one goes on from the store.
apiVersion: batch/v1
kind: Job
metadata:
  name: coreset-build
spec:
  backoffLimit: 3
  podFailurePolicy:
    rules:
      - action: FailJob  # bad input, which no retry mends
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels: {app: dask-coreset, role: command}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: build
          image: dask-coreset:0.2.0
          command: [dask-coreset, build, /data/trips, --target, tipped, --problem, logistic, --seed, "0",
                    --scheduler, "tcp://coreset-scheduler:8786",
                    --store, /data/run.zarr, --output, /data/coreset.parquet]
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: coreset-data}
