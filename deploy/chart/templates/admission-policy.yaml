{{- if include "weave.holdsAgents" . -}}
# Holds each weave-net agent to its own node's objects: see docs/security.md.
# It needs Kubernetes 1.30 or later, where a pod's token names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: weave-net-own-node
  labels:
    name: weave-net
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
      - apiGroups: [weave-cni.internal]
        apiVersions: ["*"]
        resources: [addressblocks, addressreports, multicastreports]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:weave-net'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: owner
      expression: >-
        request.resource.resource == 'addressblocks' ? object.spec.node :
        request.resource.resource == 'events' && object.involvedObject.?kind.orValue('') + ' ' + object.?reason.orValue('') in
        ['Pod FixedAddressIgnored', 'NetworkPolicy PolicyTooLarge'] ? object.?reportingInstance.orValue('?') :
        request.resource.resource == 'events' ? (object.involvedObject.?kind.orValue('') == 'Node' ? object.involvedObject.name : '?') :
        object.metadata.name
    - name: isNode
      expression: request.resource.resource == 'nodes'
    - name: annotations
      expression: "[object, oldObject].map(node, node.metadata.?annotations.orValue({}))"
    - name: conditions
      expression: "[object, oldObject].map(node, node.status.?conditions.orValue([]).filter(c, c.type != 'NetworkUnavailable'))"
  validations:
    - expression: variables.node != ''
      message: weave-net's token must be that of a pod, which names its node
      reason: Forbidden
    - expression: variables.owner == variables.node
      messageExpression: "'the weave-net agent of ' + variables.node + ' may write only its own objects'"
      reason: Forbidden
    # The status subresource takes changes to metadata too, such as the label that makes a node a relay.
    - expression: >-
        !variables.isNode || ['labels', 'finalizers', 'ownerReferences'].all(key, object.metadata[?key] == oldObject.metadata[?key])
      message: a weave-net agent may not change its Node's labels, finalizers or owners
      reason: Forbidden
    - expression: >-
        !variables.isNode || variables.annotations.all(all, all.all(key,
          key.startsWith('weave-cni.internal/') || variables.annotations[0][?key] == variables.annotations[1][?key]))
      message: a weave-net agent may change only the annotations under weave-cni.internal/
      reason: Forbidden
    - expression: >-
        !variables.isNode || (variables.conditions[0] == variables.conditions[1] &&
          [object, oldObject].all(node, node.status.all(key, key == 'conditions' || object.status[?key] == oldObject.status[?key])))
      message: a weave-net agent may change nothing in its Node's status but the condition NetworkUnavailable
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: weave-net-own-node
  labels:
    name: weave-net
spec:
  policyName: weave-net-own-node
  validationActions: [Deny]
---
# An agent frees the blocks of deleted Nodes too. A policy cannot look an object up, so this one
# runs once for each Node, and refuses if that Node has the block.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: weave-net-live-blocks
  labels:
    name: weave-net
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    resourceRules:
      - {apiGroups: [weave-cni.internal], apiVersions: ["*"], resources: [addressblocks], operations: [DELETE]}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:weave-net'
  validations:
    - expression: >-
        params.metadata.name != oldObject.spec.node ||
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('') == oldObject.spec.node
      messageExpression: "'only the weave-net agent of ' + oldObject.spec.node + ' may delete its blocks, while that Node exists'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: weave-net-live-blocks
  labels:
    name: weave-net
spec:
  policyName: weave-net-live-blocks
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- end }}
