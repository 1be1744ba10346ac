{{- /* Templates, since Helm never upgrades what is in crds/. They outlive the release: deleting one deletes every node's claims. */ -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addressblocks.weave-cni.internal
  labels:
    name: weave-net
  annotations: {helm.sh/resource-policy: keep}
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
  annotations: {helm.sh/resource-policy: keep}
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
  annotations: {helm.sh/resource-policy: keep}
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
