{{- $name := include "weave.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels:
    name: {{ $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    name: {{ $name }}
rules:
  - apiGroups: [weave-cni.internal]
    resources: [addressblocks]
    verbs: [list, watch, create, delete]
  - apiGroups: [weave-cni.internal]
    resources: [addressreports, multicastreports]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # NetworkUnavailable, and the annotations with the node's gateways, MTU and public key.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  # To refuse a pod range that overlaps the Service range.
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
  # For that too, and for weave explain, which reads these only when it is asked.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # To tell a Pod that it lacks the fixed address which it asks for.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels:
    name: {{ $name }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if include "weave.moveStep" . }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [weave-net-migration]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels:
    name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: kube-system}
