# Made from deploy/chart by "make manifests".
# weave-cni for Kubernetes: see docs/kubernetes.md. The objects have Weave Net's
# names and label, so applying this file replaces an install of that.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addressblocks.weave-cni.internal
  labels:
    name: weave-net
spec:
  group: weave-cni.internal
  scope: Cluster
  names:
    kind: AddressBlock
    plural: addressblocks
    singular: addressblock
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Block, type: string, jsonPath: .spec.cidr}
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Range, type: string, jsonPath: .spec.range, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A node's claim on a part of the pod range. It is named after its addresses, which makes it unique.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [cidr, node, range]
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: a claim cannot be changed}
              properties:
                cidr: {type: string, maxLength: 43, description: The block's addresses.}
                node: {type: string, maxLength: 253, description: The Node that gives them out.}
                range: {type: string, maxLength: 43, description: The IPALLOC_RANGE that the block was cut from.}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addressreports.weave-cni.internal
  labels:
    name: weave-net
spec:
  group: weave-cni.internal
  scope: Cluster
  names:
    kind: AddressReport
    plural: addressreports
    singular: addressreport
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The addresses of a Node's new Pods, for NetworkPolicy to use before their status has them. It has the Node's name.
          type: object
          properties:
            spec:
              type: object
              properties:
                pods:
                  type: array
                  maxItems: 1024
                  items:
                    type: object
                    required: [uid, addresses]
                    properties:
                      uid: {type: string, maxLength: 320}
                      addresses: {type: array, maxItems: 1024, items: {type: string, maxLength: 39}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multicastreports.weave-cni.internal
  labels:
    name: weave-net
spec:
  group: weave-cni.internal
  scope: Cluster
  names:
    kind: MulticastReport
    plural: multicastreports
    singular: multicastreport
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The multicast groups that have a member on a Node. It has the Node's name.
          type: object
          properties:
            spec:
              type: object
              properties:
                allGroups: {type: boolean, description: The node needs every group.}
                members:
                  type: array
                  maxItems: 1024
                  items:
                    type: object
                    required: [groups]
                    properties:
                      namespace: {type: string, maxLength: 63, description: That of the Pods; none for the node itself.}
                      groups: {type: array, maxItems: 1024, items: {type: string, maxLength: 39}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: weave-net
  namespace: kube-system
  labels:
    name: weave-net
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weave-net
  labels:
    name: weave-net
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
  name: weave-net
  labels:
    name: weave-net
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: weave-net}
subjects:
  - {kind: ServiceAccount, name: weave-net, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: weave-net
  namespace: kube-system
  labels:
    name: weave-net
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: weave-net
  namespace: kube-system
  labels:
    name: weave-net
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: weave-net}
subjects:
  - {kind: ServiceAccount, name: weave-net, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weave-net
  namespace: kube-system
  labels:
    name: weave-net
spec:
  selector:
    matchLabels:
      name: weave-net
  minReadySeconds: 5
  updateStrategy:
    type: RollingUpdate
  template:
    metadata:
      labels:
        name: weave-net
    spec:
      serviceAccountName: weave-net
      priorityClassName: system-node-critical
      hostNetwork: true
      enableServiceLinks: false # a Service named weave would set WEAVE_PORT
      dnsPolicy: Default # the cluster's DNS needs the pod network
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: weave
          image: weave-cni.internal/weave-kube:local
          imagePullPolicy: IfNotPresent
          command: [/home/weave/weave-kube]
          env:
            - name: HOSTNAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # The Secret turns encryption on: see docs/encryption.md.
            - name: WEAVE_PASSWORD
              valueFrom:
                secretKeyRef: {name: weave-passwd, key: weave-passwd, optional: true}
            - name: WEAVE_PREVIOUS_PASSWORD
              valueFrom:
                secretKeyRef: {name: weave-passwd, key: previous, optional: true}
            # With no IPALLOC_RANGE the range is 10.32.0.0/12. The manifest leaves it out,
            # so that applying it again keeps a value from "kubectl set env".
            # - name: IPALLOC_RANGE
            #   value: 10.32.0.0/12,fd00:32::/64
          ports:
            - {name: metrics, containerPort: 6782}
          readinessProbe:
            httpGet: {host: "127.0.0.1", port: 6784, path: /status}
            periodSeconds: 5
          livenessProbe:
            httpGet: {host: "127.0.0.1", port: 6784, path: /healthz}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            privileged: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cni-bin, mountPath: /opt/cni/bin}
            - {name: cni-conf, mountPath: /etc/cni/net.d}
            - {name: weavedb, mountPath: /var/lib/weave}
            - {name: leases, mountPath: /run/weave}
            # For the host's own iptables and modprobe, and for the doctor.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: xtables-lock, mountPath: /host/run/xtables.lock}
      volumes:
        # Change these two paths, and nothing else, if the runtime uses other directories.
        - name: cni-bin
          hostPath: {path: "/opt/cni/bin", type: DirectoryOrCreate}
        - name: cni-conf
          hostPath: {path: "/etc/cni/net.d", type: DirectoryOrCreate}
        - name: weavedb
          hostPath: {path: /var/lib/weave, type: DirectoryOrCreate}
        - name: leases
          hostPath: {path: /run/weave, type: DirectoryOrCreate}
        - name: host
          hostPath: {path: /}
        - name: xtables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
