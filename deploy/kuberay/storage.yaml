# What outlives a cluster: the head's identity, the run directories, and Redis with the replay.
# The Secret `dinoherd-secrets` is created from deploy/.env, as docs/cluster.md shows.
apiVersion: v1
kind: ServiceAccount
metadata: { name: dinoherd-head } # grant it the bucket with your cloud's workload identity
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: dinoherd-runs }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 20Gi } }
---
apiVersion: v1
kind: Service
metadata: { name: dinoherd-redis }
spec:
  selector: { app: dinoherd-redis }
  ports: [{ port: 6379 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: dinoherd-redis }
spec:
  serviceName: dinoherd-redis
  selector: { matchLabels: { app: dinoherd-redis } }
  template:
    metadata: { labels: { app: dinoherd-redis } }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 999, fsGroup: 999 }
      containers:
        - name: redis
          image: redis:8.12
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              requirepass $PASSWORD
              dir /data
              appendonly yes
              save ""
              rdbcompression no
              maxmemory 2gb
              maxmemory-policy noeviction
              END
          env:
            - name: PASSWORD
              valueFrom: { secretKeyRef: { name: dinoherd-secrets, key: DINOHERD_REDIS_PASSWORD } }
          ports: [{ containerPort: 6379 }]
          readinessProbe: { tcpSocket: { port: 6379 } }
          # Twice maxmemory, for the copy-on-write pages of an AOF rewrite.
          resources: { requests: { cpu: 500m, memory: 4Gi }, limits: { memory: 4Gi } }
          volumeMounts: [{ name: replay, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: replay }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 8Gi } }
