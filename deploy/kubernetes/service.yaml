# A pod is unready while any of its containers restarts, a sidecar too. This
# Service ignores readiness, so that tierd's trouble never hides a broker.
# Clients bootstrap at kafka:9094, or at kafka:9092 to bypass the gateway.
apiVersion: v1
kind: Service
metadata:
  name: kafka
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kafka
  ports:
    - {name: internal, port: 9092}
    - {name: controller, port: 9093}
    - {name: gateway, port: 9094}
    - {name: tierd-admin, port: 9405}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kafka
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: kafka
