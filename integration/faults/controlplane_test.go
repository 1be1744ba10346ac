//go:build e2e

package faults

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"weave-cni/integration/harness"
)

func (s *scene) blocks() string {
	return s.Kubectl(`get addressblocks -o 'jsonpath={range .items[*]}{.spec.cidr} {.spec.node}{"\n"}{end}'`)
}

func (s *scene) awaitBlocks(want string) {
	s.T.Helper()
	s.Eventually("the blocks are back", func() bool { return s.blocks() == want })
	s.awaitReady(nodes...)
}

func (s *scene) deleteBlocksBehindAWebhook() {
	calls, remove := s.startWebhook(s.open)
	before, uids := s.blocks(), s.Kubectl("get addressblocks -o 'jsonpath={..metadata.uid}'")
	s.Eventually("the webhook is called", func() bool {
		s.Kubectl("annotate namespace open --overwrite now=%d", time.Now().UnixNano())
		return calls.Load() > 0
	})
	s.Kubectl("delete addressblocks --all --wait=false")
	s.awaitBlocks(before)
	harness.Omits(s.T, s.Kubectl("get addressblocks -o 'jsonpath={..metadata.uid}'"), strings.Fields(uids)[0])
	remove()
}

func (s *scene) deleteTheDefinition() {
	before, wantOutages := s.blocks(), s.watchLog("node2")
	manifest := s.Kubectl("get crd addressblocks.weave-cni.internal -o jsonpath={.metadata.annotations.*}")
	s.Kubectl("delete crd addressblocks.weave-cni.internal")
	s.AwaitWeave("node2", "status", "behind the API", "cannot watch addressblocks")
	s.awaitMetrics("node2", "weave_api_behind_seconds [1-9]")
	harness.Omits(s.T, s.Nodes["node2"].Metrics(), "weave_ipam_unclaimed_blocks")

	s.replaceAgent("node3")
	later := harness.OnNode("node3", harness.PodWithRole("with-no-definition", "friend"))
	s.StartPods(later)
	later.AwaitReach(s.server.Pod)

	s.Apply(manifest)
	s.Kubectl("wait crd/addressblocks.weave-cni.internal --for condition=Established")
	s.awaitBlocks(before)
	wantOutages("cannot watch addressblocks")
}

func (s *scene) restartAgents() {
	stop := s.friend.SendBursts(s.server.Pod)
	for range 10 {
		s.Kubectl("delete pod -n kube-system -l name=weave-net --field-selector spec.nodeName!=node1")
		s.awaitReady("node2", "node3")
	}
	sent, lost := stop()
	harness.Equal(s.T, "the bursts with a loss", lost, 0)
	s.T.Logf("%d datagrams passed through 20 restarts", sent)
}

// callPlugin runs weave-net as a runtime would, for each of the containers in turn.
func (s *scene) callPlugin(node, verb, args string, containers ...string) {
	s.Nodes[node].Write("/tmp/request", `{"cniVersion": "1.1.0", "name": "weave", "type": "weave-net"}`)
	s.Run(`exec %s sh -ec 'mkdir -p /run/netns; for id in %s; do
		[ %s != ADD ] || { touch /run/netns/$id; unshare --net=/run/netns/$id true; }
		CNI_COMMAND=%[3]s CNI_CONTAINERID=$id CNI_NETNS=/run/netns/$id CNI_IFNAME=eth0 CNI_ARGS=%s %s/weave-net </tmp/request; done'`,
		node, strings.Join(containers, " "), verb, args, harness.BinDir)
}

// claimAnother attaches containers until the node has claimed one more block, and then one called "newest" in that block.
func (s *scene) claimAnother(node string) (block netip.Prefix, containers []string) {
	n := s.Nodes[node]
	before := n.Report().Ranges[0]
	for i := range before.Free - 15 {
		containers = append(containers, fmt.Sprint("filler", i))
	}
	s.callPlugin(node, "ADD", "", containers...)
	s.Eventually(node+" has granted another block", func() bool {
		now := slices.DeleteFunc(n.Report().Ranges[0].Blocks, func(b netip.Prefix) bool { return slices.Contains(before.Blocks, b) })
		if len(now) > 0 {
			block = now[0]
		}
		return block.IsValid() && strings.Contains(n.Sh("cat /run/weave/grant"), block.String())
	})
	s.callPlugin(node, "ADD", "IP="+block.Addr().Next().String(), "newest")
	return block, append(containers, "newest")
}

// withAFinalizer does something else while the block is idle for long enough to be given back.
func (s *scene) withAFinalizer(meanwhile func()) {
	deletes := func() (count int) {
		pattern := regexp.MustCompile(`(?m)^apiserver_request_total{.*resource="addressblocks".*verb="DELETE".*} (\d+)$`)
		for _, match := range pattern.FindAllStringSubmatch(s.Kubectl("get --raw /metrics"), -1) {
			requests, _ := strconv.Atoi(match[1])
			count += requests
		}
		return count
	}
	blocks, before := s.blocks(), deletes()
	block, containers := s.claimAnother("node1")
	name := strings.NewReplacer(".", "-", "/", "-").Replace(block.String())
	s.Kubectl(`patch addressblock %s --type merge -p '{"metadata": {"finalizers": ["example.com/backup"]}}'`, name)
	s.callPlugin("node1", "DEL", "", containers...)
	meanwhile()
	s.AwaitWeave("node1", "status", "a finalizer keeps deleted AddressBlocks (1)", name)
	s.KubectlWeave("doctor node1", 0, "a finalizer keeps deleted AddressBlocks (1)", "kubectl patch addressblock "+name)
	time.Sleep(2 * time.Second)
	harness.Equal(s.T, "the DELETEs, of it and of the IPv6 block", deletes()-before, 2)
	harness.Equal(s.T, "what was logged as given back", fmt.Sprint(s.logOf("node1", "gave back.*"+block.String())), "[]")
	s.Run("%s", regexp.MustCompile("kubectl patch addressblock.*").FindString(s.Nodes["node1"].Report().Problems[0]))
	s.awaitBlocks(blocks)
	s.Eventually("its route is gone", func() bool { return s.Nodes["node2"].Sh("ip route show %s", block) == "" })
}

// failTheAPI puts a proxy between node3's agent and the API, which first fails some lists, and then everything.
func (s *scene) failTheAPI() {
	proxy := s.startProxy("node3")
	s.Kubectl("set env -n kube-system daemonset/weave-net KUBECONFIG=%s", proxy.kubeconfig)
	s.replaceAgent("node3")
	s.Eventually("lists have failed", func() bool { return proxy.failedLists.Load() > 0 })
	s.awaitReady("node3")

	wantOutages := s.watchLog("node3")
	proxy.setDown(true)
	s.awaitMetrics("node3", `weave_api_behind_seconds ([7-9]|\d\d)`, "weave_policy_applied 1")
	s.AwaitWeave("node3", "explain default/friend default/server 80", "allowed", "behind the API")
	s.AwaitWeave("node3", "doctor", "New pods cannot start in a namespace")
	wantBothRun := s.startOneOfEach("behind", "is behind the Kubernetes API", "the agent has been behind the API for")
	proxy.setDown(false)
	wantBothRun()
	wantOutages("the Kubernetes API")

	s.Kubectl("set env -n kube-system daemonset/weave-net KUBECONFIG-")
	s.replaceAgent("node3")
	s.awaitReady("node3")
}

func (s *scene) restoreEtcd() {
	// So that the revision does not soon catch up.
	advance := func() {
		s.Run("exec node1 sh -ec 'for i in $(seq 300); do /lab/cache/kubernetes/bin/etcdctl put /unrelated $i; done'")
		s.Kubectl("annotate node node1 --overwrite now=%d", time.Now().UnixNano()) // which every agent sees
	}
	s.Run("save-etcd")
	block, _ := s.claimAnother("node3")
	newest := &harness.Pod{Node: s.Nodes["node3"], Name: "newest", Addrs: []netip.Addr{block.Addr().Next()}}
	s.open.AwaitReach(newest)
	blocks, wantNoLoss := s.blocks(), s.open.WatchTraffic(newest)
	advance()
	s.Run("restore-etcd")
	s.awaitBlocks(blocks)
	wantNoLoss()
	for _, name := range nodes {
		harness.Equal(s.T, "the restores that "+name+" noticed", len(s.logOf(name, "revision has gone back")), 1)
	}
	// The agents follow the restored API.
	advance()
	s.Apply(harness.PolicyManifest("open", "deny", harness.DenyAll))
	s.Nodes["node2"].AwaitPolicies(2)
	newest.CannotReachPod(s.open.Pod)

	// An API server that is left running goes on serving watches from before the restore.
	s.Run("restore-etcd --keep-api")
	s.Eventually("an agent says so", func() bool {
		return strings.Contains(fmt.Sprint(s.Nodes["node2"].Report().Problems), "restart every API server")
	})
	output, _ := s.Admin("kubectl weave doctor")
	harness.Mentions(s.T, output, "etcd has been restored", "restart every API server")
	newest.AwaitReach(s.open.Pod)
	s.Eventually("the block is back again", func() bool { return s.blocks() == blocks })
}
