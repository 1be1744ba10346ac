# See docs/helm.md.

image:
  # Where "make push" published the image. The default is the name under which "make image" is imported.
  repository: weave-cni.internal/weave-kube
  # Quote a tag that looks like a number: "1.0". It may end in @sha256:DIGEST.
  tag: local
  pullPolicy: IfNotPresent
# The names of Secrets in kube-system.
imagePullSecrets: []

# A distribution's directories and pod range, from presets.yaml: default, k3s, rke2, microk8s, k0s or gke.
preset: default
# Where the runtime looks for plugins, and for their configuration. Empty for the preset's.
cni:
  binDir: ""
  confDir: ""

# The pods' range, or one of each family: [10.32.0.0/12, "fd00:32::/64"]. Empty for the preset's, or else 10.32.0.0/12.
range: ""
# While the range changes: the one from before, in which pods still have addresses.
previousRange: ""
# A part of the range for the Pods that ask for fixed addresses.
fixedRange: ""
# The pods' MTU. 0 detects it.
mtu: 0
# Reach nodes on the same link with no tunnel.
directRouting: false
# Enforce NetworkPolicy.
networkPolicy: true

multicast:
  # on; off to keep multicast and broadcast on their node; or all to have every node ask for every group. See docs/multicast.md.
  mode: "on"
  # The copies a second that one pod's flooded packets may put on the wire. 0 for the default, 50000.
  floodLimit: 0

encryption:
  # required, optional or off. Empty means required if the Secret exists.
  mode: ""
  # The Secret in kube-system that has the password, under the key weave-passwd. You create it: see docs/encryption.md.
  secretName: weave-passwd
  # Two nodes talk in the clear if both their addresses are in these subnets.
  trustedSubnets: []

# A move from another network, with no outage: see docs/migration.md.
migration:
  # weave-net or flannel.
  from: ""
  # listen, switch, finish or rollback. Empty for a plain install, which is also the step after finish.
  step: ""
  # The last node, by name, that the step switch may move. Empty for all.
  through: ""
  # Any change lets a node try again that has switched back by itself.
  attempt: ""

# Hold each agent to its own node's objects: true, false, or auto for wherever the cluster can take it.
admissionPolicy: auto

# Further variables of the agent, such as {WEAVE_BLOCK_GRACE: 30m}: see docs/kubernetes.md.
env: {}

# The agent's requests and limits.
resources:
  requests: {cpu: 50m, memory: 64Mi}
# Where the agent runs. A node without one has no pod network.
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux

# Have the Prometheus Operator scrape the agents.
podMonitor:
  enabled: false
  # The labels by which your Prometheus selects PodMonitors.
  labels: {}
  # Such as 30s. Empty for Prometheus's own.
  interval: ""
# The alerts of monitoring/alerts.yaml, for the Prometheus Operator.
prometheusRule:
  enabled: false
  # The labels by which your Prometheus selects rules.
  labels: {}
# monitoring/dashboard.json, in a ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  # The labels by which the sidecar selects ConfigMaps.
  labels:
    grafana_dashboard: "1"
