# Prometheus alerts for weave-cni: see docs/monitoring.md. The agents' job must be named weave-net, or NAMESPACE/weave-net.
# A fault that many agents see at once, such as a dead peer, is summed up so that it raises one alert.
groups:
  - name: weave-cni-agents
    rules:
      - alert: WeaveNotScraped
        expr: absent(up{job=~"(.+/)?weave-net"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus scrapes no weave-net agent.
          description: There is no target in a job named weave-net, so a stopped agent would raise no alert.
          remedy: >-
            Scrape port 6782 of the pods with the label name=weave-net in kube-system, in a job named weave-net.
            With the chart, set podMonitor.enabled, and podMonitor.labels to the labels that your Prometheus selects.

      - alert: WeaveAgentDown
        expr: up{job=~"(.+/)?weave-net"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ or $labels.node $labels.instance }} does not answer.
          description: >-
            The agent or its node is down. Without an agent running pods keep their network, but the node follows no change of
            nodes or policies, and pods in a namespace with a policy do not start.
          remedy: >-
            If the node is up, run "kubectl weave doctor {{ or $labels.node "NODE" }}", read the log of its weave-net pod, and check
            that Prometheus may reach TCP 6782. If the node is gone for good, delete its Node.

      - alert: WeaveAgentRestarting
        expr: changes(process_start_time_seconds{job=~"(.+/)?weave-net"}[30m]) > 4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ or $labels.node $labels.instance }} keeps restarting.
          description: It has started {{ $value }} times in 30 minutes.
          remedy: >-
            Read why it stopped with "kubectl logs -n kube-system POD --previous". If "kubectl describe" says OOMKilled,
            raise its memory limit.

      - alert: WeaveAgentMemoryHigh
        expr: process_resident_memory_bytes{job=~"(.+/)?weave-net"} > 512 * 1024 * 1024
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ or $labels.node $labels.instance }} uses {{ $value | humanize1024 }}B of memory.
          description: That is more than an agent needs among 5,000 nodes.
          remedy: >-
            Run "kubectl weave doctor {{ or $labels.node "NODE" }}" to see whether it runs wireguard-go, which takes more.
            If the memory keeps growing, delete the agent's pod and report the leak.

      - alert: WeaveAgentOutOfFiles
        expr: process_open_fds{job=~"(.+/)?weave-net"} / process_max_fds > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ or $labels.node $labels.instance }} is running out of file descriptors.
          description: It has {{ $value | humanizePercentage }} of its limit open.
          remedy: Delete the agent's pod. If the alert returns, raise the container runtime's limit on open files, and report it.

      # An update of thousands of nodes takes many hours, so this waits until no agent has changed its version for a while.
      - alert: WeaveVersionsMixed
        expr: |
          count(count by (version) (weave_build_info)) > 1
          unless on () (
            weave_build_info and on (instance) weave_build_info offset 30m unless on (instance, version) weave_build_info offset 30m
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The agents run {{ $value }} versions, and their update has stopped.
          description: A rolling update halts at an agent that does not become ready.
          remedy: Find the agent that is not ready with "kubectl weave status", and run "kubectl weave doctor NODE" for it. Or roll back.

      # The faults left out here have alerts of their own.
      - alert: WeaveNodeNotReady
        expr: weave_ready == 0 unless weave_node_cut_off == 1 unless weave_policy_applied == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A new pod on {{ or $labels.node $labels.instance }} would have no network.
          description: The agent has not finished starting, or something that pods need is failing.
          remedy: >-
            Run "kubectl weave doctor {{ or $labels.node "NODE" }}". The Node's condition NetworkUnavailable has the cause too.

      - alert: WeaveTaskFailing
        expr: weave_task_failing == 1 and ignoring (task) weave_ready == 1 unless ignoring (task) weave_api_behind_seconds > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The task {{ $labels.task }} keeps failing on {{ or $labels.node $labels.instance }}.
          description: Pods still start there. The agent tries again every few seconds.
          remedy: >-
            Run "kubectl weave doctor {{ or $labels.node "NODE" }}" for the error. If the API refuses a write, apply the whole manifest
            or chart again, and look for a webhook that refuses it.

      - alert: WeaveAgentBehindAPI
        expr: weave_api_behind_seconds > 60 unless on () count(weave_api_behind_seconds > 0) > count(weave_api_behind_seconds) / 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ or $labels.node $labels.instance }} does not follow the Kubernetes API.
          description: >-
            It has been behind for {{ $value | humanizeDuration }}. Traffic flows, but it learns of no new node or policy, and pods
            in a namespace with a policy do not start there.
          remedy: >-
            Read the error in the log of that node's weave-net pod. Check the node's way to the API server, and its kube-proxy.

      - alert: WeaveClusterBehindAPI
        expr: count(weave_api_behind_seconds > 0) > count(weave_api_behind_seconds) / 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most agents do not follow the Kubernetes API.
          description: >-
            {{ $value }} are behind. Traffic flows, but new nodes are not reached, and pods in a namespace with a policy do not start.
          remedy: >-
            Check the API servers. If they are well, "kubectl weave status" has the agents' error. If their ClusterRole or
            CustomResourceDefinitions are gone, apply the manifest or chart again.

  - name: weave-cni-connections
    rules:
      - alert: WeaveNodeCutOff
        expr: weave_node_cut_off == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The node {{ or $labels.node $labels.instance }} reaches no other node's pods.
          description: Its peers reach each other, so the fault is on this node or its link.
          remedy: >-
            Run "kubectl weave doctor {{ or $labels.node "NODE" }}". Open UDP 6784 to and from the node, and with encryption UDP 6783.

      # By a majority, since a node that is cut off blames all its peers. Where targets have the label node, this leaves
      # out the nodes for which WeaveAgentDown or WeaveNodeCutOff fires.
      - alert: WeaveNodeUnreachable
        expr: |
          count by (peer) (weave_peer_unreachable) > scalar(count(weave_build_info)) / 2
          unless on (peer)
          label_replace(up{job=~"(.+/)?weave-net"} == 0 or weave_node_cut_off == 1, "peer", "$1", "node", "(.+)")
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most nodes do not reach the pods of {{ $labels.peer }}.
          description: The probes of {{ $value }} nodes fail.
          remedy: >-
            Run "kubectl weave doctor {{ $labels.peer }}", which tells a firewall from a small MTU or a wrong password.
            If the node is gone for good, delete its Node.

      - alert: WeaveConnectionsFailing
        expr: |
          count(
            weave_peer_unreachable
            unless on (peer) count by (peer) (weave_peer_unreachable) > scalar(count(weave_build_info)) / 2
            unless on (instance) weave_node_cut_off == 1
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some pairs of nodes do not reach each other's pods.
          description: At least {{ $value }} connections fail, to nodes that others do reach.
          remedy: >-
            Run "kubectl weave doctor" for the pairs and the cause. Open UDP 6784 between them, and with encryption UDP 6783.
            With encryption, a relay can join nodes that have no way to each other.

      # Agents that have just started are left out: among thousands of nodes their first round of probes takes minutes.
      - alert: WeaveConnectionsPending
        expr: |
          count(count by (instance) (
            min_over_time(weave_connections{state="pending"}[20m]) > 0 and weave_connections{state="pending"} offset 20m
          ))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some connections between nodes never come up.
          description: >-
            {{ $value }} nodes have waited half an hour for a peer. Usually that is a Node whose agent has never started.
          remedy: >-
            Find the Node with "kubectl weave status". Check that the DaemonSet's tolerations and nodeSelector cover it, and that it
            can pull the image.

      - alert: WeaveConnectionsFlapping
        expr: max(increase(weave_connection_terminations_total[30m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Connections between nodes keep failing and coming back.
          description: A node has lost {{ $value | printf "%.0f" }} connections in 30 minutes. Rebooting many nodes does that too.
          remedy: >-
            Look in the agents' logs for the peer that comes and goes. Check its link for loss, its load, and whether its
            conntrack table is full. "kubectl weave check" tests the network from pod to pod.

      - alert: WeaveTrafficRelayed
        expr: sum(weave_connections{state="established", path=~".+ via .+"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Some nodes reach each other only through a relay.
          description: The relay carries and sees the traffic of {{ $value }} connections.
          remedy: >-
            Run "kubectl weave doctor" for the pairs, and open UDP 6783 between them. If they are behind NAT by design, silence this alert.

      - alert: WeaveEncryptionPartial
        expr: sum(weave_connections{state="established", encryption=""}) > 0 and sum(weave_connections{encryption="yes"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The cluster has encryption, but some nodes talk in the clear.
          description: Pods' traffic is not encrypted on {{ $value }} connections.
          remedy: >-
            Run "kubectl weave doctor" for the cause, and once that is gone set encryption.mode, or WEAVE_ENCRYPTION, to required.
            If these nodes are in trusted subnets, silence this alert.

      - alert: WeaveEncryptionInUserSpace
        expr: count(count by (instance) (weave_connections{type="sleeve"} > 0))
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Some nodes encrypt with wireguard-go.
          description: >-
            The kernels of {{ $value }} nodes lack WireGuard. Their traffic is slower, and stops whenever their agent does.
          remedy: >-
            Find the nodes with "kubectl weave doctor". On each, install the module wireguard and run "ip link delete weave-wg".

  - name: weave-cni-addresses
    rules:
      - alert: WeaveRangeLow
        expr: |
          min by (range) (weave_ipam_unclaimed_blocks / weave_ipam_blocks) < 0.25
          unless on (range) weave_ipam_exhausted == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pod range {{ $labels.range }} is running low.
          description: Only {{ $value | humanizePercentage }} of its blocks are unclaimed, and each new node needs one.
          remedy: See who has the blocks with "kubectl weave ips". Delete the Nodes of machines that are gone, or move to a wider range.

      - alert: WeaveRangeExhausted
        expr: count by (range) (weave_ipam_exhausted == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The pod range {{ $labels.range }} is used up.
          description: No pod can start on {{ $value }} nodes, which have no free address and find no block to claim.
          remedy: >-
            See who has the blocks with "kubectl weave ips". Delete pods, or the Nodes of machines that are gone, or move to a wider range.

      - alert: WeaveNodeOutOfAddresses
        expr: weave_ipam_free_ips == 0 unless weave_ipam_exhausted == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The node {{ or $labels.node $labels.instance }} has no free address in {{ $labels.range }}.
          description: No pod can start there. The range is not known to be used up, but the agent has not claimed another block.
          remedy: >-
            Run "kubectl weave doctor {{ or $labels.node "NODE" }}" to see why it cannot create an AddressBlock.

      # The lowest figure, since a node that is cut off counts every other node's blocks.
      - alert: WeaveAddressesStranded
        expr: min(weave_ipam_unreachable_percentage) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Unreachable nodes hold {{ $value | printf "%.0f" }}% of the pod range.
          description: A node keeps its blocks for as long as its Node exists.
          remedy: >-
            Find the nodes with "kubectl weave status". Bring them back, or make sure that they are shut down and delete their Nodes.

  - name: weave-cni-pods
    rules:
      - alert: WeaveCNICallsFailing
        expr: sum without (result) (increase(weave_cni_duration_seconds_count{result!="ok"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: CNI {{ $labels.command }} keeps failing on {{ or $labels.node $labels.instance }}.
          description: Pods there are stuck in ContainerCreating if ADD fails, and in Terminating if DEL does.
          remedy: >-
            Run "kubectl weave why POD" for a pod that is stuck, and "kubectl weave doctor {{ or $labels.node "NODE" }}".

      - alert: WeaveCNICallsSlow
        expr: histogram_quantile(0.9, rate(weave_cni_duration_seconds_bucket{result="ok"}[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: CNI {{ $labels.command }} is slow on {{ or $labels.node $labels.instance }}.
          description: One call in ten takes over a second, where milliseconds are usual.
          remedy: >-
            Check the node's load, and whether another program holds /run/xtables.lock.
            Run "kubectl weave doctor {{ or $labels.node "NODE" }}".

      - alert: WeavePodsNeedRestart
        expr: sum(weave_stale_pods) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Some pods need a restart to get a working network.
          description: >-
            {{ $value }} pods have an address or an MTU that no longer fits, as after a move from another network.
          remedy: List them with "kubectl weave doctor", and delete them or drain their nodes.

      - alert: WeaveFloodLimited
        expr: rate(weave_multicast_flood_dropped_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Flooded packets from {{ or $labels.node $labels.instance }} keep passing the limit.
          description: '{{ $value | printf "%.0f" }} packets a second of broadcast, or of multicast that must be flooded, stay on the node.'
          remedy: Stop the sender or, if the traffic is wanted, raise WEAVE_MULTICAST_FLOOD_LIMIT.

  - name: weave-cni-policy
    rules:
      - alert: WeavePolicyNotApplied
        expr: weave_policy_applied == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: NetworkPolicy is out of date on {{ or $labels.node $labels.instance }}.
          description: The kernel lacks policy that the agent knows of, so it may pass what is denied, or drop what is allowed.
          remedy: >-
            Run "kubectl weave doctor {{ or $labels.node "NODE" }}". It shows what the kernel refused, or why the agent refuses its range.

      - alert: WeavePolicyErrors
        expr: increase(weavenpc_policy_enforcement_errors[10m]) > 0 unless max_over_time(weave_policy_applied[5m]) == 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Applying NetworkPolicy fails now and then on {{ or $labels.node $labels.instance }}.
          description: The agent succeeds when it tries again, but changes take effect late.
          remedy: >-
            Read the errors in the log of that node's weave-net pod. Look for a shortage of memory, or a program that changes nftables.

      - alert: WeavePolicyRefused
        expr: count(weave_refused_policies > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A NetworkPolicy is over a limit, and allows nothing.
          description: On {{ $value }} nodes it isolates its pods, so the traffic that it should allow is dropped.
          remedy: >-
            Find such a node with "kubectl weave status", and the policy with "kubectl weave doctor NODE". Give it fewer or narrower
            peers and ports.

      - alert: WeavePodsHeld
        expr: weave_held_pods > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods on {{ or $labels.node $labels.instance }} pass no packets.
          description: Under NetworkPolicy the agent must admit each new pod, and {{ $value }} are waiting for that.
          remedy: >-
            Find them with "kubectl weave doctor {{ or $labels.node "NODE" }}", and run "kubectl weave why POD" for each.

      - alert: WeavePolicyDenialsHigh
        expr: sum by (policy_namespace, direction) (rate(weave_policy_denials_total[5m])) > 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The policies of {{ $labels.policy_namespace }} keep denying {{ $labels.direction }} traffic.
          description: They drop {{ $value | printf "%.0f" }} packets a second. A rule is missing, or a client tries what it should not.
          remedy: See who is denied with "kubectl weave denied". Then allow that traffic in a NetworkPolicy, or stop the client.
