apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: example
spec:
  entrypoint: /bin/sh -c '"$''@"; status=$''?; [ $''status = 2 ] && RAY_ADDRESS=http://127.0.0.1:8265
    ray job stop "$''0"; exit $''status' example distmcmc run s3://scans/scan.dcm --output=s3://scans/result.zarr
    --fwhm=7.5mm --checkpoint-interval=10min --job=example --cluster=auto
  jobId: example
  shutdownAfterJobFinishes: true
  backoffLimit: 10
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
      - name: ray-job-submitter
        image: registry.example.org/distmcmc:0.6.0
        resources:
          requests:
            cpu: 500m
            memory: 200Mi
          limits:
            cpu: '1'
            memory: 1Gi
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: '16'
      template:
        spec:
          containers:
          - name: ray-head
            image: registry.example.org/distmcmc:0.6.0
            resources:
              requests:
                cpu: '16'
                memory: 30518Mi
              limits:
                cpu: '16'
                memory: 30518Mi
            env:
            - name: RAY_USAGE_STATS_ENABLED
              value: '0'
            - name: RAY_USAGE_STATS_REPORT_URL
              value: 'disabled:'
            - name: RAY_ENABLE_UV_RUN_RUNTIME_ENV
              value: '0'
            envFrom:
            - secretRef:
                name: s3-keys
          securityContext:
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
    workerGroupSpecs:
    - groupName: workers
      replicas: 3
      minReplicas: 3
      maxReplicas: 3
      rayStartParams:
        num-cpus: '16'
      template:
        spec:
          containers:
          - name: ray-worker
            image: registry.example.org/distmcmc:0.6.0
            resources:
              requests:
                cpu: '16'
                memory: 30518Mi
              limits:
                cpu: '16'
                memory: 30518Mi
            env:
            - name: RAY_USAGE_STATS_ENABLED
              value: '0'
            - name: RAY_USAGE_STATS_REPORT_URL
              value: 'disabled:'
            - name: RAY_ENABLE_UV_RUN_RUNTIME_ENV
              value: '0'
            envFrom:
            - secretRef:
                name: s3-keys
          securityContext:
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
