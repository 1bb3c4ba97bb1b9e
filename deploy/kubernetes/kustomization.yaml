# Three Kafka brokers, each with tierd as a native sidecar (Kubernetes 1.29 or later).
# docs/deploy.md has the Secrets to create and an overlay to start from.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service.yaml
  - statefulset.yaml
configMapGenerator:
  - name: kafka
    files: [server.properties]
  - name: tierd
    files: [tierd.properties]
