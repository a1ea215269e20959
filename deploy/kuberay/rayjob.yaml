# One run on a dedicated cluster. Each retry gets a new cluster, and resumes from the bucket and Redis.
# Apply storage.yaml first, and fill in your bucket and your image names.
apiVersion: ray.io/v1
kind: RayJob
metadata: { name: dinoherd-pong }
spec:
  entrypoint: >-
    python -m dinoherd train atari-nature --out s3://YOUR_BUCKET/pong --resume learner.device=cuda
    actors.count=16 replay.url=redis://dinoherd-redis:6379 metrics.host=0.0.0.0
  backoffLimit: 5
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions: { version: v2, idleTimeoutSeconds: 120 }
    authOptions: { mode: token, secretName: dinoherd-secrets }
    headGroupSpec:
      rayStartParams: { num-cpus: "0" } # its cores are reserved for the driver and the evaluator
      template:
        metadata:
          labels: { dinoherd/metrics: "true" }
        spec:
          restartPolicy: Never
          serviceAccountName: dinoherd-head
          securityContext: &user { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
          containers:
            - name: ray-head
              image: YOUR_REGISTRY/dinoherd:cpu
              env:
                - name: DINOHERD_REDIS_PASSWORD
                  valueFrom: { secretKeyRef: { name: dinoherd-secrets, key: DINOHERD_REDIS_PASSWORD } }
                # For `--out s3://...`, unless the service account grants access.
                - name: AWS_ACCESS_KEY_ID
                  valueFrom: { secretKeyRef: { name: dinoherd-secrets, key: AWS_ACCESS_KEY_ID, optional: true } }
                - name: AWS_SECRET_ACCESS_KEY
                  valueFrom: { secretKeyRef: { name: dinoherd-secrets, key: AWS_SECRET_ACCESS_KEY, optional: true } }
                - name: AWS_REGION
                  valueFrom: { secretKeyRef: { name: dinoherd-secrets, key: AWS_REGION, optional: true } }
                - name: AWS_ENDPOINT_URL
                  valueFrom: { secretKeyRef: { name: dinoherd-secrets, key: AWS_ENDPOINT_URL, optional: true } }
              ports:
                - { name: gcs-server, containerPort: 6379 }
                - { name: dashboard, containerPort: 8265 }
                - { name: dinoherd, containerPort: 9466 }
              resources: { limits: { cpu: "2", memory: 8Gi } }
    workerGroupSpecs:
      - groupName: learner
        minReplicas: 0
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *user
            tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
            containers:
              - name: ray-worker
                image: YOUR_REGISTRY/dinoherd:cuda
                resources: { limits: { cpu: "4", memory: 24Gi, nvidia.com/gpu: "1" } }
      - groupName: actors
        minReplicas: 0
        maxReplicas: 32
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *user
            # Prefers spot instances, by the labels of EKS, Karpenter, GKE and AKS.
            affinity:
              nodeAffinity:
                preferredDuringSchedulingIgnoredDuringExecution:
                  - weight: 100
                    preference: { matchExpressions: [{ key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT] }] }
                  - weight: 100
                    preference: { matchExpressions: [{ key: karpenter.sh/capacity-type, operator: In, values: [spot] }] }
                  - weight: 100
                    preference: { matchExpressions: [{ key: cloud.google.com/gke-spot, operator: Exists }] }
                  - weight: 100
                    preference: { matchExpressions: [{ key: kubernetes.azure.com/scalesetpriority, operator: Exists }] }
            tolerations:
              - { key: cloud.google.com/gke-spot, operator: Exists }
              - { key: kubernetes.azure.com/scalesetpriority, operator: Exists }
            containers:
              - name: ray-worker
                image: YOUR_REGISTRY/dinoherd:cpu
                resources: { limits: { cpu: "4", memory: 8Gi } }
