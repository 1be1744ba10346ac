//go:build e2e

package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

const (
	fixedRange = "WEAVE_FIXED_RANGE=10.47.0.0/16"
	fixed4     = "10.47.0.5"
	fixedBoth  = fixed4 + ",fd00:32::f:5"
)

// A fixedPod has the annotation, and a sandbox that is not attached at first.
type fixedPod struct {
	harness.KubePod
	on *harness.Member
}

func scheduleFixed(m *harness.Member, name, addrs string) fixedPod {
	p := harness.PodWithRole(name, "server")
	p.NodeName, p.Annotations = m.Name, harness.Labels{"weave-cni.internal/ips": addrs}
	p = m.Cluster.CreatePod(p)
	p.Pod = m.NewPod()
	return fixedPod{p, m}
}

func (p fixedPod) capabilityArgs() string {
	return `{"io.kubernetes.cri.pod-annotations": ` + harness.ToJSON(p.Annotations) + "}"
}

// cniTool passes the annotations only if the installed conflist asks for them, as containerd does.
func (p fixedPod) cniTool(verb string) *harness.Call {
	return p.on.CNITool(verb, p.Pod, p.Args("IgnoreUnknown=1"), "CAP_ARGS="+p.capabilityArgs())
}

// startADD does not wait, since a refusal takes seconds.
func (p fixedPod) startADD() *harness.Call {
	return p.on.Prepare("ADD", harness.Conf(`"runtimeConfig": `+p.capabilityArgs()), p.Pod, p.Args("IgnoreUnknown=1")).Start()
}

// run tries once more, as a kubelet does.
func (p fixedPod) run() fixedPod {
	p.on.T.Helper()
	if p.cniTool("add").Err != nil {
		p.cniTool("add").OK()
	}
	harness.Equal(p.on.T, "what it holds", fmt.Sprint(p.HeldAddrs()),
		"["+strings.ReplaceAll(p.Annotations["weave-cni.internal/ips"], ",", " ")+"]")
	p.on.Cluster.SetPodIPs(p.Namespace, p.Name, p.Addrs)
	return p
}

func (p fixedPod) remove() {
	p.cniTool("del").OK()
	p.on.Call("DEL", harness.Conf(), p.Pod).OK() // after startADD, whose container ID is another
	p.on.Cluster.DeletePod(p.KubePod)
}

func TestAFixedAddressFollowsItsPodToAnotherNode(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange, fixedRange+",fd00:32::f:0/112")
	nodes := c.Join(3)
	var clients []*harness.Pod
	for _, m := range nodes {
		clients = append(clients, m.AddPod(), m.Self())
	}
	var vm fixedPod
	for i, m := range []*harness.Member{nodes[1], nodes[0]} {
		if i > 0 {
			vm.remove()
		}
		created := time.Now()
		vm = scheduleFixed(m, "vm", fixedBoth).run()
		started := time.Now()
		for _, client := range clients {
			client.AwaitReach(vm.Pod)
		}
		t.Logf("on %s it started after %v, and all reached it %v later", m.Name, started.Sub(created), time.Since(started))
		for _, client := range clients {
			for family, addr := range client.Addrs {
				harness.Equal(t, "its source", vm.Reach(client, addr), vm.Addrs[family].String())
				harness.Equal(t, "a client's source", client.Reach(vm.Pod, vm.Addrs[family]), addr.String())
			}
		}
		harness.Equal(t, "its source outside", vm.Reach(c.TheSwitch(), harness.OutsideAddr), m.Addr)
	}
	vm.cniTool("check").OK()
	harness.Omits(t, c.API.KubectlWeave("doctor"), fixed4)

	flows := nodes[0].NewFlows().AddUnicast(clients[2], vm.Pod).AddNewConnections(vm.Pod, clients[4]).AddMulticast(clients[2], vm.Pod)
	changes := nodes[1].Monitor(func() {
		nodes[0].Restart()
		flows.Await("after a restart of its agent")
	})
	harness.Omits(t, strings.Join(changes, "\n"), fixed4)
	nodes[0].WantHealthy()
	flows.Stop()

	vm.remove()
	for _, m := range nodes {
		m.Eventually(m.Name+" has no route to it", func() bool {
			routes := m.Sh("ip route; ip -6 route")
			return !strings.Contains(routes, fixed4) && !strings.Contains(routes, "::f:5")
		})
	}
}

func TestASecondPodWaitsForAFixedAddressAndIsToldOfTheFirst(t *testing.T) {
	c := harness.NewCluster(t, fixedRange)
	nodes := c.Join(3)
	first := scheduleFixed(nodes[0], "first", fixed4).run()
	near, far := scheduleFixed(nodes[0], "near", fixed4), scheduleFixed(nodes[1], "far", fixed4)
	nodes[2].StopAgent()
	unclaimed := scheduleFixed(nodes[2], "unclaimed", "10.47.0.6")
	nearADD, farADD, unclaimedADD := near.startADD(), far.startADD(), unclaimed.startADD()
	nodes[2].StartPod().AwaitReach(first.Pod) // which needs no agent
	nearADD.Wait().Fails(11, fixed4, "default/first")
	farADD.Wait().Fails(11, fixed4, "default/first on node1")
	unclaimedADD.Wait().Fails(11, "agent", "must be running")

	// A Pod that is deleted by force may run on, and keeps its address for so long.
	c.DeletePod(near.KubePod)
	c.DeletePod(first.KubePod)
	farADD = far.startADD()
	time.Sleep(1500 * time.Millisecond) // agents look at Pods once a second
	harness.Equal(t, "what the second holds", len(far.HeldAddrs()), 0)
	first.cniTool("del").OK()
	if farADD.Wait().Err != nil {
		far.run()
	}
	nodes[0].Self().AwaitReach(far.Pod)
}

func TestTwoNodesThatClaimAFixedAddressAtOnceNeverBothGetIt(t *testing.T) {
	c := harness.NewCluster(t, fixedRange)
	nodes := c.Join(2)
	var pairs [][2]fixedPod
	var calls [][2]*harness.Call
	for i := range 3 {
		addr := fmt.Sprint("10.47.1.", i)
		pair := [2]fixedPod{scheduleFixed(nodes[i%2], fmt.Sprint("a", i), addr), scheduleFixed(nodes[1-i%2], fmt.Sprint("b", i), addr)}
		pairs, calls = append(pairs, pair), append(calls, [2]*harness.Call{pair[0].startADD(), pair[1].startADD()})
	}
	// Two Pods usually take turns by their age. Here the older asks later, on a node that has yet to hear of the other's claim.
	older := scheduleFixed(nodes[0], "older", "")
	time.Sleep(time.Second) // the unit of a Pod's age
	nodes[0].HaltAgent(unix.SIGSTOP)
	younger := scheduleFixed(nodes[1], "younger", fixed4)
	youngerADD := younger.startADD()
	younger.on.Eventually("the younger has started", func() bool { return len(younger.HeldAddrs()) > 0 })
	older.Annotations = younger.Annotations
	c.Do("PATCH", harness.PodsPath("default")+"/older", `[{"op": "add", "path": "/metadata/annotations", "value": %s}]`,
		harness.ToJSON(older.Annotations))
	pairs, calls = append(pairs, [2]fixedPod{older, younger}), append(calls, [2]*harness.Call{older.startADD(), youngerADD})
	nodes[0].ResumeAgent()

	for i, pair := range pairs {
		winner := slices.IndexFunc([]error{calls[i][0].Wait().Err, calls[i][1].Wait().Err}, func(err error) bool { return err == nil })
		if winner < 0 {
			t.Fatalf("neither Pod has started: %s\n%s", calls[i][0], calls[i][1])
		}
		calls[i][1-winner].Fails(11, pair[winner].String())
		pair[1-winner].on.Self().AwaitReach(pair[winner].Pod)
	}
}

func TestAPodThatCannotHaveItsFixedAddressIsToldWhy(t *testing.T) {
	c := harness.NewCluster(t, fixedRange)
	m := c.Join(1)[0]
	for i, bad := range [][2]string{
		{"10.46.0.5", "10.46.0.5 is outside WEAVE_FIXED_RANGE, which is 10.47.0.0/16"},
		{"192.168.0.5", "outside WEAVE_FIXED_RANGE"},
		{"ten", `"ten" is no address`},
		{"10.47.0.5,10.47.0.6", "two addresses of one family"},
		{"10.47.255.255", "10.47.255.255"},
	} {
		p := scheduleFixed(m, fmt.Sprint("bad", i), bad[0])
		p.startADD().Wait().Fails(7, "weave-cni.internal/ips", bad[1])
		p.remove()
	}
	m.WantAttached(0, 0)

	ignored := scheduleFixed(m, "ignored", fixed4)
	m.CNITool("add", ignored.Pod, ignored.Args("IgnoreUnknown=1")).OK() // by a runtime without the capability
	m.WantOwnBlock(ignored.Pod)
	c.SetPodIPs(ignored.Namespace, ignored.Name, ignored.Addrs)
	m.Eventually("an Event says why", func() bool {
		events := c.Do("GET", "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=ignored", "")
		return strings.Contains(string(events), "its runtime does not pass a Pod's annotations")
	})
}

func TestNoBlockCoversTheFixedRange(t *testing.T) {
	fixed := netip.MustParsePrefix("10.5.0.8/29")
	c := harness.NewCluster(t, "IPALLOC_RANGE=10.5.0.0/27", "WEAVE_FIXED_RANGE="+fixed.String())
	m := c.Join(1)[0]
	const room = 32 - 8 - 3 // without the range's two ends and the gateway
	for range room {
		m.AddPod()
	}
	m.Eventually("the range is used up", func() bool {
		return strings.Contains(m.Call("ADD", harness.Conf(), m.NewPod()).Fails(11).Msg, "used up")
	})
	if blocks := c.Blocks()[m.Name]; slices.ContainsFunc(blocks, fixed.Overlaps) {
		t.Fatalf("the blocks are %v", blocks)
	}
	m.Self().ReachPod(scheduleFixed(m, "vm", "10.5.0.8").run().Pod)
}

func TestPolicyFollowsAFixedAddress(t *testing.T) {
	c := harness.NewCluster(t, fixedRange)
	nodes := c.Join(2)
	c.ApplyPolicy("default", "friends", harness.FromFriends)
	friend := nodes[0].RunPod(harness.PodWithRole("friend", "friend"))
	stranger := nodes[0].RunPod(harness.PodWithRole("stranger", "stranger"))
	for _, m := range nodes {
		m.AwaitPolicies(1)
		server := scheduleFixed(m, "server", fixed4).run()
		stranger.CannotReach(server.Pod, fixed4)
		friend.AwaitReach(server.Pod)
		stranger.CannotReach(server.Pod, fixed4)
		server.remove()
	}

	// As a client, it has the rights of the Pod that holds it now.
	server, client := nodes[0].RunPod(harness.PodWithRole("server", "server")), scheduleFixed(nodes[1], "client", fixed4)
	c.Relabel(harness.PodsPath("default")+"/client", harness.Labels{"role": "friend"})
	client.run().AwaitReach(server.Pod)
	client.remove()
	heir := scheduleFixed(nodes[1], "heir", fixed4).run()
	heir.AwaitReach(stranger.Pod)
	heir.CannotReach(server.Pod, server.Addrs[0])
}
