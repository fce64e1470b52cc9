# No image is published. Build both from k8s/ and name your registry here.
image:
  repository: yoloprune-controller
  tag: ""  # Empty: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets in the release's namespace.

# For every profile that names no image of its own.
workerImage:
  repository: yoloprune-worker
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets in each job's namespace.

storage:
  # Required. Holds stages and checkpoints, as in s3://yoloprune-work/{namespace}
  workPrefix: ""
  # Stages that no job needs are removed this long after they were written.
  retentionDays: 14
  # Empty: AWS.
  endpoint: ""
  region: us-east-1
  # The one Secret that the controller may read in a namespace.
  secretName: yoloprune-s3
  # By namespace, the ARN of a role that the controller assumes in place of the Secret.
  roles: {}

# The namespaces to serve. With any listed, the chart makes Roles in them and nothing cluster-wide but the CRDs.
namespaces: []

defaultProfile: cpu

# Helm merges yours into these two. Remove one with `gpu: null`.
# Keep a CPU limit on `worker` and `solo`: without one, torch starts a thread for each of the node's cores.
profiles:
  cpu:
    maxWorkers: 8
    worker:
      requests: {cpu: "4", memory: 12Gi}
      limits: {cpu: "4", memory: 12Gi}
    head:
      requests: {cpu: "1", memory: 4Gi}
      limits: {memory: 4Gi}
    solo:
      requests: {cpu: "4", memory: 12Gi}
      limits: {cpu: "4", memory: 12Gi}
    shmSize: 4Gi
  gpu:
    maxWorkers: 8
    workersPerPod: 1  # Set it to the GPUs of one node, and the workers there fetch the dataset once.
    worker:
      requests: {cpu: "6", memory: 24Gi}
      limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: 1}
    head:
      requests: {cpu: "1", memory: 4Gi}
      limits: {memory: 4Gi}
    solo:
      requests: {cpu: "4", memory: 12Gi}
      limits: {cpu: "4", memory: 12Gi}
    shmSize: 8Gi
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# In seconds: poll, resync, firstBackoff, longestBackoff, lease, unscheduledAfter, releaseAfter, abandonAfter,
# credentials, sweep.
timing: {}

controller:
  # One leads, and the others stand by.
  replicas: 2
  host: 0.0.0.0  # "::" on an IPv6 cluster.
  port: 8080
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}
  env: {}
  podAnnotations: {}
  podLabels: {}
  # Where the identity that assumes `storage.roles` is given.
  serviceAccountAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

rbac:
  # Adds the viewer's rights to Kubernetes' `view` role, and the editor's to `edit` and `admin`.
  aggregate: true

# These two need the Prometheus Operator's CRDs. Give them the labels by which your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 5s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Where your copy of docs/operate.md is served.
  runbookUrl: docs/operate.md

# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# For the controller's pods. k8s/tenant.yaml has one for a job's pods.
networkPolicy:
  enabled: false
  # Who may scrape. Empty: nobody.
  from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  # Rules that must let it reach DNS, the API server and S3. Empty: it may reach anything.
  egress: []
