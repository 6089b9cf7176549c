# An InferenceService chooses this with `runtime: tenon`. Its storageUri names a folder of
# NAME/VERSION/model.onnx, where NAME is the service's.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tenon
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: onnx
      version: "1"
  protocolVersions:
    - v2
  containers:
    - name: kserve-container
      image: tenon  # Where you pushed the Dockerfile's image.
      # The stop takes at most twice the idle timeout, which is within Kubernetes' 30 seconds.
      args: [/mnt/models, --host=0.0.0.0, --port=8080, --idle-timeout=14]
      startupProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
        failureThreshold: 300
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
      resources:
        requests: {cpu: "2", memory: 4Gi}
