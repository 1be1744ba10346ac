//go:build e2e

package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

// A rangeChange is a cluster under load, with a policy, whose nodes get a new range one by one.
type rangeChange struct {
	*harness.Cluster
	from, to string
	flows    *harness.Flows
	old, new []harness.KubePod
	guarded  []harness.KubePod // old too, but out of most pods' reach
}

func TestGrowingTheRangeIsARollingUpdate(t *testing.T) {
	// Blocks double in size. The old ones lie in one half of the new range, so new claims do come across them.
	changeRange(t, "10.40.0.0/24", "10.40.0.0/23")
}

func TestReplacingTheRangeIsARollingUpdate(t *testing.T) {
	changeRange(t, "10.40.0.0/16,fd00:40::/64", "10.50.0.0/16,fd00:50::/64")
}

func TestEveryAddressOfAGrownRangeWorksBesideOldPods(t *testing.T) {
	c := harness.NewCluster(t)
	m := c.PlugIn().Register().StartAgent("IPALLOC_RANGE=10.5.0.0/28").AwaitReady()
	old := m.AddPod()
	m.Restart("IPALLOC_RANGE=10.5.0.0/27", "WEAVE_PREVIOUS_RANGE=10.5.0.0/28")
	m.Eventually("the range is used up", func() bool {
		p := m.NewPod()
		added := m.Call("ADD", harness.Conf(), p)
		if added.Err == nil {
			old.ReachPod(p) // which it could not at its own broadcast address
		} else {
			added.Fails(11)
		}
		return strings.Contains(added.Msg, "used up")
	})
}

func TestAFixedAddressOutlivesItsRangeAndAChangeCanBeTakenBack(t *testing.T) {
	const first, second = "10.32.0.0/12", "10.50.0.0/16"
	r := &rangeChange{Cluster: harness.NewCluster(t, fixedRange)}
	nodes := r.Join(2)
	vm, old := scheduleFixed(nodes[0], "vm", fixed4).run(), nodes[1].RunPod(harness.PodWithRole("old", "friend"))
	old.AwaitReach(vm.Pod)
	r.flows = nodes[0].NewFlows().AddUnicast(old.Pod, vm.Pod).AddNewConnections(vm.Pod, old.Pod)
	var pods []*harness.Pod
	for i, env := range [][]string{
		{"IPALLOC_RANGE=" + second, "WEAVE_PREVIOUS_RANGE=" + first, "WEAVE_FIXED_RANGE=10.50.255.0/24"},
		{"IPALLOC_RANGE=" + first, "WEAVE_PREVIOUS_RANGE=" + second},
	} {
		for _, m := range nodes {
			p := m.Restart(env...).RunPod(harness.PodWithRole(fmt.Sprint(m.Name, "-", i), "friend"))
			r.await(fmt.Sprint("once ", m.Name, " has ", env[0]))
			for _, other := range append(pods, vm.Pod, old.Pod) {
				r.wantTrueSources(p.Pod, other)
				r.wantTrueSources(other, p.Pod)
				m.Self().AwaitReach(other)
			}
			pods = append(pods, p.Pod)
		}
		r.setDaemonSet(env...)
		r.wantOldPods(2)
	}
	nodes[0].WantHealthy()
}

func changeRange(t *testing.T, from, to string) {
	r := &rangeChange{Cluster: harness.NewCluster(t, "IPALLOC_RANGE="+from), from: from, to: to}
	nodes := r.Join(3)
	r.startLoad()

	nodes[0].StopAgent()
	nodes[0].StartAgent("IPALLOC_RANGE=" + to).AwaitProblem("name that in WEAVE_PREVIOUS_RANGE")
	harness.Equal(t, "its readiness", nodes[0].Report().Ready, false)
	r.await("beside an agent whose range merely differs")

	r.setDaemonSet("IPALLOC_RANGE="+to, "WEAVE_PREVIOUS_RANGE="+from)
	for _, m := range nodes {
		r.update(m)
	}
	r.wantOldPods(len(r.old) + len(r.guarded))
	nodes[0].Restart("IPALLOC_RANGE=" + to).WantHealthy()
	r.await("once node1 has lost WEAVE_PREVIOUS_RANGE too early")
	r.flows.Stop()

	r.flows = nodes[0].NewFlows().AddUnicast(r.new[0].Pod, r.new[1].Pod).AddNewConnections(r.new[1].Pod, r.new[2].Pod)
	r.removeOldPods()
	r.wantOldPods(0)
	for _, m := range nodes[1:] {
		m.Restart("IPALLOC_RANGE=" + to)
		r.await("once " + m.Name + " has no previous range")
	}
	for _, m := range nodes {
		r.awaitNoTrace(m)
		m.WantHealthy()
	}
	r.await("at the end")
}

func (r *rangeChange) startLoad() {
	nodes := r.Members
	r.ApplyPolicy("default", "friends", harness.FromFriends)
	for _, m := range nodes {
		m.AwaitPolicies(1)
		m.Sh("iptables -P FORWARD DROP; ip6tables -P FORWARD DROP")
		m.Sh("sysctl -qw net.netfilter.nf_conntrack_udp_timeout=1") // a node keeps its old gateway while it has a connection
		r.old = append(r.old, m.RunPod(harness.PodWithRole("old-"+m.Name, "friend")))
	}
	r.flows = nodes[0].NewFlows()
	for i, p := range r.old {
		next := r.old[(i+1)%len(r.old)]
		p.AwaitReach(next.Pod)
		r.flows.AddUnicast(p.Pod, next.Pod).AddNewConnections(p.Pod, next.Pod)
	}
	r.flows.AddMulticast(r.old[0].Pod, r.old[1].Pod).AddOutside(r.old[0].Connect(r.TheSwitch(), harness.OutsideAddr))
	nodes[0].ForwardNodePort(r.old[1].Pod)
	r.flows.AddNodePort(r.TheSwitch(), r.old[1].Pod, nodes[0].Addr)
	r.await("at the start")
}

// update gives a node the new range and a new pod, which must get along with all the others.
func (r *rangeChange) update(m *harness.Member) {
	m.Restart("IPALLOC_RANGE="+r.to, "WEAVE_PREVIOUS_RANGE="+r.from)
	r.await("once " + m.Name + " has the new range")
	p := m.RunPod(harness.PodWithRole("new-"+m.Name, "friend"))
	for _, whole := range prefixes(r.to) {
		harness.Mentions(r.T, p.Sh("ip -o address"), fmt.Sprintf("%s/%d", p.Addrs[whole.Addr().BitLen()/128], whole.Bits()))
	}
	m.WantOwnBlock(p.Pod)
	r.wantNoOverlap()
	for _, other := range slices.Concat(r.old, r.new) {
		r.wantTrueSources(p.Pod, other.Pod)
		r.wantTrueSources(other.Pod, p.Pod)
		other.Node.Self().AwaitReach(p.Pod)
		m.Self().AwaitReach(other.Pod)
	}
	for _, q := range []harness.KubePod{p, r.old[m.Index-1]} {
		harness.Equal(r.T, "the source outside", q.Reach(r.TheSwitch(), harness.OutsideAddr), m.Addr)
	}
	r.new = append(r.new, p)
	last := r.old[len(r.old)-1]
	r.flows.AddUnicast(p.Pod, last.Pod).AddNewConnections(last.Pod, p.Pod).AddMulticast(p.Pod, r.old[m.Index%len(r.old)].Pod)
	if m.Index == 1 {
		r.guardServer(p)
	}
	r.await("with a new pod on " + m.Name)
}

// guardServer checks that a node which has yet to get the new range judges the pods that have it.
func (r *rangeChange) guardServer(friend harness.KubePod) {
	server := r.Members[2].RunPod(harness.PodWithRole("server", "server"))
	stranger := r.Members[0].RunPod(harness.PodWithRole("stranger", "stranger"))
	friend.AwaitReach(server.Pod)
	r.flows.AddNewConnections(friend.Pod, server.Pod).AddDenied(stranger.Pod, server.Pod)
	r.guarded = []harness.KubePod{server}
}

func (r *rangeChange) wantTrueSources(from, to *harness.Pod) {
	r.T.Helper()
	from.AwaitReach(to)
	for family, addr := range to.Addrs {
		harness.Equal(r.T, fmt.Sprint("the source at ", addr), from.Reach(to, addr), from.Addrs[family].String())
	}
}

func (r *rangeChange) wantNoOverlap() {
	var seen []netip.Prefix
	for _, blocks := range r.Blocks() {
		for _, block := range blocks {
			if slices.ContainsFunc(seen, block.Overlaps) {
				r.T.Fatalf("%s overlaps one of %v", block, seen)
			}
			seen = append(seen, block)
		}
	}
}

func (r *rangeChange) await(when string) {
	r.T.Helper()
	gap, name := r.flows.Await(when)
	r.T.Logf("%s: the longest gap is %v, in %s", when, gap, name)
}

// setDaemonSet changes what kubectl weave takes for the settings. No agent here runs from it.
func (r *rangeChange) setDaemonSet(env ...string) {
	const set = "set env -n kube-system daemonset/weave-net "
	r.API.Kubectl(r.T, set+strings.Join(env, " "))
	r.T.Cleanup(func() { r.API.Kubectl(r.T, set+"IPALLOC_RANGE- WEAVE_PREVIOUS_RANGE- WEAVE_FIXED_RANGE-") })
}

func (r *rangeChange) wantOldPods(count int) {
	r.T.Helper()
	harness.Mentions(r.T, r.API.KubectlWeave("status -o json"), fmt.Sprintf(`"oldPods": %d,`, count))
}

func (r *rangeChange) removeOldPods() {
	all := slices.Concat(r.old, r.guarded)
	for _, p := range all { // first, or a node would wait seconds before it looked at its connections to them again
		r.DeletePod(p)
	}
	for _, p := range all {
		p.Node.Call("DEL", harness.Conf(), p.Pod).OK()
	}
	r.Members[0].Eventually("the old blocks are gone", func() bool {
		blocks := string(r.Do("GET", harness.BlocksPath, ""))
		return !slices.ContainsFunc(prefixes(r.from), func(old netip.Prefix) bool { return strings.Contains(blocks, `"`+old.String()) })
	})
}

// awaitNoTrace waits until neither the kernel nor the Node has anything of the old range.
func (r *rangeChange) awaitNoTrace(m *harness.Member) {
	var traces []string
	defer func() {
		if len(traces) > 0 {
			r.T.Logf("what is left:\n%s", strings.Join(traces, "\n"))
		}
	}()
	m.Eventually(m.Name+" has forgotten the old range", func() bool {
		state := m.Rules() + m.Sh("nft list ruleset; ip -o address; ip route; ip -6 route") + r.API.Kubectl(r.T, "get -o yaml node "+m.Name)
		traces = slices.DeleteFunc(strings.Split(state, "\n"), func(line string) bool {
			return !strings.Contains(line, "weave-paths") && !slices.ContainsFunc(prefixes(r.from), func(old netip.Prefix) bool {
				return strings.Contains(line, old.String()) ||
					(strings.Contains(line, " inet") && strings.Contains(line, " scope host weave"))
			})
		})
		return len(traces) == 0
	})
}

func prefixes(list string) (all []netip.Prefix) {
	for text := range strings.SplitSeq(list, ",") {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}
