# A cluster that only its own pods can reach, for data on S3. Push the image from the Dockerfile to
# your registry, and name it below. The secret dxnv-s3 holds the AWS_* variables.
#
#   cluster/credentials.sh keys /etc/dask
#   kubectl create secret generic dxnv-tls --from-file keys
#   kubectl create secret generic dxnv-s3 --from-env-file s3.env
#   kubectl apply -f cluster/kubernetes.yaml
#   kubectl exec -i deploy/dxnv-scheduler -- sh -c 'cat > /tmp/p.toml && dxnv submit /tmp/p.toml' < p.toml
apiVersion: v1
kind: Service
metadata: {name: dxnv-scheduler}
spec:
  type: ClusterIP
  selector: {app: dxnv, role: scheduler}
  ports: [{port: 8786}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dxnv}
spec:
  podSelector: {matchLabels: {app: dxnv}}
  policyTypes: [Ingress]
  ingress: [{from: [{podSelector: {matchLabels: {app: dxnv}}}]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dxnv-scheduler}
spec:
  replicas: 1
  selector: {matchLabels: {app: dxnv, role: scheduler}}
  template:
    metadata: {labels: {app: dxnv, role: scheduler}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      volumes: [{name: tls, secret: {secretName: dxnv-tls, defaultMode: 288}}]
      containers:
        - name: scheduler
          image: dxnv
          command: [dask, scheduler, --protocol, tls, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          env: [{name: DASK_SCHEDULER_ADDRESS, value: "tls://127.0.0.1:8786"}]
          envFrom: [{secretRef: {name: dxnv-s3}}]
          volumeMounts: [{name: tls, mountPath: /etc/dask, readOnly: true}]
          resources: {requests: {cpu: "1", memory: 2Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dxnv-worker}
spec:
  replicas: 4
  selector: {matchLabels: {app: dxnv, role: worker}}
  template:
    metadata: {labels: {app: dxnv, role: worker}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      volumes: [{name: tls, secret: {secretName: dxnv-tls, defaultMode: 288}}]
      containers:
        - name: worker
          image: dxnv
          command: [dask, worker, "tls://dxnv-scheduler:8786", --nthreads, "1", --memory-limit, 2GB]
          args: [--no-dashboard, --dashboard-address, "127.0.0.1:0", --local-directory, /tmp]
          envFrom: [{secretRef: {name: dxnv-s3}}]
          volumeMounts: [{name: tls, mountPath: /etc/dask, readOnly: true}]
          resources: {requests: {cpu: "1", memory: 2560Mi}, limits: {memory: 2560Mi}}
