# During a move from flannel, flanneld cannot take its subnet on a node that joins until our agent is there,
# since its pods would run with no NetworkPolicy. It tries again by itself. See docs/migration.md.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: weave-net-migration
  labels:
    name: weave-net-migration
spec:
  failurePolicy: Ignore # it sees every update of a Node
  matchConstraints:
    objectSelector:
      matchLabels: {kubernetes.io/os: linux}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
  matchConditions:
    - name: flannel-comes-up
      expression: >-
        [oldObject, object].map(node, node.metadata.?annotations.orValue({}).exists(key, key.endsWith('/kube-subnet-manager'))) ==
        [false, true]
  validations:
    - expression: >-
        !object.metadata.annotations[?'weave-cni.internal/migration'].orValue('"unguarded":true').contains('"unguarded":true')
      message: flannel must wait for the pod of weave-net-migration on this node, which enforces NetworkPolicy
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: weave-net-migration
  labels:
    name: weave-net-migration
spec:
  policyName: weave-net-migration
  validationActions: [Deny]
