# Three nodes that act as one broker. docs/containers.md says how to make the Secret and name the image.
apiVersion: v1
kind: ConfigMap
metadata:
  name: msgbridge
data:
  # Your users, rules and links go here.
  site.yaml: |
    limits:
      memory: 512 mb
      store: 10 gb
      temp: 2 gb
---
# For clients. It leads only to nodes that are ready.
apiVersion: v1
kind: Service
metadata:
  name: msgbridge
spec:
  selector: {app.kubernetes.io/name: msgbridge}
  ports:
    - {name: mqtt, port: 1883}
    - {name: stomp, port: 61613}
    - {name: amqp, port: 5672}
    - {name: xmpp, port: 5222}
    - {name: http, port: 8080}
    - {name: admin, port: 8161}
---
# Gives each node a name. The nodes must find each other before any of them can be ready.
apiVersion: v1
kind: Service
metadata:
  name: msgbridge-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: msgbridge}
  ports:
    - {name: cluster, port: 6222}
    - {name: admin, port: 8161}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: msgbridge
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: msgbridge}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: msgbridge
spec:
  replicas: 3
  serviceName: msgbridge-nodes
  podManagementPolicy: Parallel # no node is ready until all three have started
  minReadySeconds: 60 # lets a restarted node catch up before the next one stops
  selector:
    matchLabels: {app.kubernetes.io/name: msgbridge}
  template:
    metadata:
      labels: {app.kubernetes.io/name: msgbridge}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # a service named bridge would set BRIDGE_ variables
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity: # two nodes on one machine would fail together
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: msgbridge}
      containers:
        - name: bridge
          image: msgbridge
          env:
            - name: BRIDGE_PASSWORD
              valueFrom: {secretKeyRef: {name: msgbridge, key: password}}
            - name: BRIDGE_CLUSTER_SECRET
              valueFrom: {secretKeyRef: {name: msgbridge, key: cluster-secret}}
            - name: BRIDGE_CLUSTER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: BRIDGE_CLUSTER_LISTEN
              value: 0.0.0.0:6222
            - name: BRIDGE_CLUSTER_ADVERTISE
              value: $(BRIDGE_CLUSTER_NAME).msgbridge-nodes:6222
            - name: BRIDGE_CLUSTER_PEERS
              value: msgbridge-0.msgbridge-nodes:6222,msgbridge-1.msgbridge-nodes:6222,msgbridge-2.msgbridge-nodes:6222
          ports:
            - {name: mqtt, containerPort: 1883}
            - {name: stomp, containerPort: 61613}
            - {name: amqp, containerPort: 5672}
            - {name: xmpp, containerPort: 5222}
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 8161}
            - {name: cluster, containerPort: 6222}
          startupProbe: # allows ten minutes for reading a large store
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/msgbridge}
            - {name: config, mountPath: /etc/msgbridge/conf.d, readOnly: true}
      volumes:
        - name: config
          configMap: {name: msgbridge}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 40Gi} # at least 3 × limits.store + limits.temp
