# A scheduler and its workers, which share a volume. Set `image` here and in build.yaml to where you pushed
# deploy/Dockerfile's image, and put the input on the volume.
#
#   kubectl apply -f deploy/kubernetes/cluster.yaml
#   kubectl scale deployment coreset-worker --replicas 20
#   kubectl create -f deploy/kubernetes/build.yaml
#
# The service has no address outside the cluster. Inside it, the policy admits only these pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: coreset
spec:
  podSelector:
    matchLabels: {app: dask-coreset}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: dask-coreset}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: coreset-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: coreset-scheduler
spec:
  type: ClusterIP
  selector: {app: dask-coreset, role: scheduler}
  ports:
    - port: 8786
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coreset-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: dask-coreset, role: scheduler}
  template:
    metadata:
      labels: {app: dask-coreset, role: scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: scheduler
          image: dask-coreset:0.2.0
          command: [dask, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: coreset-data}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coreset-worker
spec:
  replicas: 4
  selector:
    matchLabels: {app: dask-coreset, role: worker}
  template:
    metadata:
      labels: {app: dask-coreset, role: worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: worker
          image: dask-coreset:0.2.0
          command: [dask, worker, "tcp://coreset-scheduler:8786", --nthreads, "2", --memory-limit, 4GiB,
                    --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: coreset-data}
