# UNTRIED: no pod of these manifests has ever run. docs/guides/deploying.md has the steps.
apiVersion: v1
kind: Service
metadata: {name: tenure-head}
spec:
  selector: {app: tenure, role: head}
  ports:
    - {name: gcs, port: 6380}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tenure-head}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: tenure, role: head}}
  template:
    metadata: {labels: {app: tenure, role: head}}
    spec:
      # One process namespace, so that the pod's pause process reaps what workers leave.
      shareProcessNamespace: true
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: tenure
          image: tenure
          imagePullPolicy: IfNotPresent
          args:
            - --head
            - --node-ip-address=$(POD_IP)
            - --node-port=6381
            - --health-address=0.0.0.0:6382
            - --credentials=/etc/tenure/credentials.pem
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: TENURE_TMPDIR, value: /var/lib/tenure/run}
          readinessProbe: {grpc: {port: 6382}}
          # The node takes its CPUs, and its store's size, from these.
          resources: {limits: {cpu: 2, memory: 4Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: credentials, mountPath: /etc/tenure, readOnly: true}
            - {name: state, mountPath: /var/lib/tenure}
      volumes:
        - {name: credentials, secret: {secretName: tenure-credentials, defaultMode: 0440}}
        - {name: state, emptyDir: {}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tenure-node}
spec:
  replicas: 3
  selector: {matchLabels: {app: tenure, role: node}}
  template:
    metadata: {labels: {app: tenure, role: node}}
    spec:
      # One process namespace, so that the pod's pause process reaps what workers leave.
      shareProcessNamespace: true
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: tenure
          image: tenure
          imagePullPolicy: IfNotPresent
          args:
            - --address=tenure-head:6380
            - --node-ip-address=$(POD_IP)
            - --node-port=6381
            - --health-address=0.0.0.0:6382
            - --credentials=/etc/tenure/credentials.pem
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: TENURE_TMPDIR, value: /var/lib/tenure/run}
          readinessProbe: {grpc: {port: 6382}}
          # The node takes its CPUs, and its store's size, from these.
          resources: {limits: {cpu: 2, memory: 4Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: credentials, mountPath: /etc/tenure, readOnly: true}
            - {name: state, mountPath: /var/lib/tenure}
      volumes:
        - {name: credentials, secret: {secretName: tenure-credentials, defaultMode: 0440}}
        - {name: state, emptyDir: {}}
