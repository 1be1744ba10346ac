//go:build e2e

package cluster

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

const (
	group4, group6 = "239.1.1.1", "ff05::1:1"
	nobodysGroup   = "239.9.9.9"
	patience       = 5 * time.Second
	overLimit      = "weave_multicast_flood_dropped_total"
	unreported     = "weave_multicast_unreported_nodes"
)

func groupAt(addr string) netip.AddrPort { return netip.AddrPortFrom(netip.MustParseAddr(addr), 9) }

// copiesOf sends one packet to a group, and returns between which nodes it crossed the switch in the clear.
func copiesOf(wire *harness.Wire, from *harness.Pod, group netip.AddrPort) string {
	conn := from.DialGroup(group)
	defer conn.Close()
	_, err := conn.Write([]byte(harness.Marker))
	from.Node.Must(err)
	from.Node.Self().SendText(9, "so that the capture is not empty", harness.Switch4)
	return wire.Clear()
}

// wantDelivery sends once.
func wantDelivery(from *harness.Pod, to harness.Receiver, when string) {
	from.Node.T.Helper()
	_, err := from.DialGroup(to.Group).Write([]byte(when))
	from.Node.Must(err)
	if !to.Hears(when, patience) {
		from.Node.T.Fatalf("multicast to %s does not arrive %.50s", to.Group, when)
	}
}

func awaitMetric(m *harness.Member, name, want string) {
	m.T.Helper()
	m.Eventually(fmt.Sprint(name, " of ", m.Name, " is ", want), func() bool { return m.Metric(name) == want })
}

func TestMulticastGoesOnlyToNodesThatHaveAMember(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	nodes := c.Join(3)
	c.ApplyPolicy("default", "others", harness.FromFriends) // so that reports must pass the policy's bridge table
	for _, m := range nodes {
		m.AwaitPolicies(1)
	}
	sender, member := nodes[0].RunPod(harness.PodWithRole("sender", "none")).Pod, nodes[1].RunPod(harness.PodWithRole("member", "none")).Pod
	old := nodes[2].RunPod(harness.PodWithRole("old", "none")).Pod
	old.Sh("sysctl -qw net.ipv4.conf.eth0.force_igmp_version=2 net.ipv6.conf.eth0.force_mld_version=1")
	awaitMetric(nodes[0], unreported, "0")
	wire := c.Capture()

	var receivers []harness.Receiver
	// 239.0.0.1 and ff05::1 have the MACs of the groups for all hosts.
	for _, group := range []string{group4, group6, "224.0.0.251", "ff02::fb", "239.0.0.1", "ff05::1"} {
		receivers = append(receivers, member.Join(group))
	}
	for _, r := range receivers {
		sender.AwaitDelivery(r)
		harness.Equal(t, fmt.Sprint("the copies for ", r.Group), copiesOf(wire, sender, r.Group), "1-2:vxlan")
	}
	for _, stays := range []string{nobodysGroup, "ff05::9:9", "ff02::1:ff00:1", "ff02::2"} {
		harness.Equal(t, "the copies for "+stays, copiesOf(wire, sender, groupAt(stays)), "")
	}
	for _, all := range []string{"224.0.0.1", "ff02::1"} {
		r := old.Join(all)    // which it does not report
		if all == "ff02::1" { // policy takes that only from the pod's own address
			sender.Sh("ip -6 address flush dev eth0 scope link")
		}
		harness.Equal(t, "the copies for "+all, copiesOf(wire, sender, r.Group), "1-2:vxlan 1-3:vxlan")
		harness.Equal(t, all+" arrives", r.Hears(harness.Marker, patience), true)
	}
	harness.Mentions(t, string(c.Do("GET", harness.MulticastReportsPath+"/node2", "")), group4, group6, `"namespace":"default"`)

	// A pod that speaks the older protocols, and a node itself. A join touches nothing but its own entry.
	nodes[2].Sh("sysctl -qw net.ipv4.conf.weave.rp_filter=2") // the sender's route is by another link
	var leavers []harness.Receiver
	changes := nodes[0].Monitor(func() {
		leavers = []harness.Receiver{old.Join(group4), old.Join(group6), nodes[2].Self().Join("239.2.2.2")}
		for _, r := range leavers {
			sender.AwaitDelivery(r)
		}
	})
	harness.Equal(t, fmt.Sprint("the number of changes ", changes), len(changes) <= len(leavers), true)
	harness.Equal(t, "the copies for two members", copiesOf(wire, sender, groupAt(group6)), "1-2:vxlan 1-3:vxlan")
	for _, r := range leavers {
		nodes[2].Must(r.Close())
	}

	// Agents restart, and a host saves and loads its rules, with a member that is silent unless it is asked.
	whole := nodes[0].Sh("bridge fdb show dev weave-flood | grep 172.30.0.2 | sort")
	nodes[0].Sh("nft list table bridge weave-tunnel >/run/saved; nft delete table bridge weave-tunnel; nft -f /run/saved")
	for _, m := range nodes[:2] {
		m.StopAgent()
		wantDelivery(sender, receivers[0], "while an agent is down")
		for m.StartAgent(); m.Metric("weave_multicast_ignored_joins") == "" || !m.Report().Ready; {
			wantDelivery(sender, receivers[1], "while an agent starts")
			time.Sleep(10 * time.Millisecond)
		}
	}
	onlyToSecond := func() bool {
		return copiesOf(wire, sender, groupAt(group4)) == "1-2:vxlan" && copiesOf(wire, sender, groupAt(group6)) == "1-2:vxlan"
	}
	nodes[0].Eventually("the third node has left", func() bool {
		wantDelivery(sender, receivers[0], "while others leave")
		return onlyToSecond() && copiesOf(wire, sender, groupAt("239.2.2.2")) == ""
	})
	harness.Equal(t, "the entries after the restarts", nodes[0].Sh("bridge fdb show dev weave-flood | grep 172.30.0.2 | sort"), whole)

	nodes[0].Sh("bridge fdb delete 01:00:5e:01:01:01 dev weave-flood; bridge fdb append 33:33:00:01:00:01 dev weave-flood dst 172.30.0.3")
	nodes[0].Eventually("it has repaired the entries", onlyToSecond)
}

func TestASenderThatIsBehindTheAPIKeepsItsStreamsAndFloodsNewGroups(t *testing.T) {
	c := harness.NewCluster(t)
	nodes := c.Join(3)
	sender, member, wire := nodes[0].AddPod(), nodes[1].AddPod(), c.Capture()
	stream := member.Join(group4)
	sender.AwaitDelivery(stream)
	reconnect := nodes[0].CutOff("reject with tcp reset")
	nodes[0].Sh("nft flush chain inet cut in") // which would drop the reset
	sender.Join("239.4.4.4")                   // its agent tries to write, and so finds out at once
	later := member.Join("239.2.2.2")
	sender.AwaitDelivery(later)
	harness.Equal(t, "the copies for the new group", copiesOf(wire, sender, later.Group), "1-2:vxlan 1-3:vxlan")
	harness.Equal(t, "the copies for the stream", copiesOf(wire, sender, stream.Group), "1-2:vxlan")
	reconnect()
	nodes[0].Eventually("it floods no more", func() bool { return copiesOf(wire, sender, later.Group) == "1-2:vxlan" })
}

func TestANodeOfTheEarlierReleaseGetsEveryGroup(t *testing.T) {
	if _, err := os.Stat(filepath.Join(harness.ReleasedDir(), "weave-kube")); err != nil {
		harness.Lacks(t, "the released agent, which make e2e builds")
	}
	c := harness.NewCluster(t)
	changing := c.PlugIn().Register()
	changing.Programs = harness.ReleasedDir()
	changing.StartAgent()
	nodes := c.Join(2)
	sender, member, wire := nodes[0].AddPod(), changing.AddPod(), c.Capture()
	first, shared := member.Join(group4), member.Join("239.2.2.2")
	awaitMetric(nodes[0], unreported, "1")
	sender.AwaitDelivery(nodes[1].AddPod().Join("239.2.2.2"))
	nodes[0].Eventually("the shared group has entries", func() bool {
		return strings.Contains(nodes[0].Sh("bridge fdb"), "01:00:5e:02:02:02")
	})
	wantDelivery(sender, first, "before the upgrade")
	wantDelivery(sender, shared, "before the upgrade")

	upgrade := func(receivers ...harness.Receiver) {
		changing.StopAgent()
		changing.Programs = harness.PluginDir()
		changing.StartAgent()
		nodes[0].Eventually("the node reports its members", func() bool {
			done := nodes[0].Metric(unreported) == "0"
			for _, r := range receivers {
				wantDelivery(sender, r, "during the upgrade")
			}
			return done
		})
		harness.Equal(t, "the copies after the upgrade", copiesOf(wire, sender, first.Group), "1-2:vxlan")
	}
	upgrade(first, shared)

	changing.Programs = harness.ReleasedDir()
	changing.Restart()
	later := member.Join("239.3.3.3") // its report is still there, and lacks this
	sender.AwaitDelivery(later)
	harness.Equal(t, "the copies from the earlier release", copiesOf(wire, member, groupAt(nobodysGroup)), "1-2:vxlan 1-3:vxlan")
	harness.Omits(t, changing.Sh("bridge fdb show dev weave-flood | grep dst"), "01:00:5e")
	upgrade(first, later)
}

func TestFloodingIsLimitedForEachPodAndCanBeTurnedOff(t *testing.T) {
	c := harness.NewCluster(t, "WEAVE_MULTICAST_FLOOD_LIMIT=10")
	nodes := c.Join(3)
	m, noisy, quiet, far := nodes[0], nodes[0].AddPod(), nodes[0].AddPod(), nodes[1].AddPod()
	member := far.Join(group4)
	noisy.AwaitDelivery(member)
	broadcast := harness.Receiver{UDPConn: far.ListenUDP(7), Group: netip.MustParseAddrPort("10.47.255.255:7")}
	number := func(text string) int {
		n, err := strconv.Atoi(text)
		m.Must(err)
		return n
	}
	copies := func(from *harness.Pod, to netip.AddrPort, packets, size int) int {
		before, conn := number(m.Statistic("eth0", "tx_packets")), from.DialGroup(to)
		for range packets {
			_, err := conn.Write(make([]byte, size))
			m.Must(err)
		}
		return number(m.Statistic("eth0", "tx_packets")) - before
	}
	const packets = 500
	harness.Equal(t, "a group with members is not limited", copies(noisy, member.Group, packets, 1) >= packets, true)
	harness.Equal(t, "the dropped packets so far", m.Metric(overLimit), "0")
	sent := copies(noisy, groupAt("10.47.255.255"), packets, 1)
	if dropped := number(m.Metric(overLimit)); sent > packets/2 || dropped < packets*3/4 || dropped >= packets {
		t.Errorf("of %d broadcasts to 2 nodes, %d were dropped, and the node sent %d packets", packets, dropped, sent)
	}
	wantDelivery(quiet, broadcast, "from another pod")
	before := number(m.Metric(overLimit))
	copies(m.AddPod(), groupAt("10.47.255.255"), 5, 60000)
	harness.Equal(t, "large datagrams count for more", number(m.Metric(overLimit)) > before, true)
	before = number(m.Metric(overLimit))
	m.Sh("ping -bqi 0.002 -c 20 -W 0.01 -I weave 10.47.255.255 >/dev/null 2>&1 || true")
	harness.Equal(t, "the node itself is limited", number(m.Metric(overLimit)) > before, true)

	count := func(r harness.Receiver) int { return len(harness.Drain(r.UDPConn, harness.QuietPeriod)) }
	neighbour, wire := nodes[1].AddPod(), c.Capture()
	nodes[1].Restart("WEAVE_MULTICAST= Off ")
	count(member)
	wantDelivery(neighbour, member, "on its own node")
	harness.Equal(t, "the copies from a node that is off", copiesOf(wire, neighbour, groupAt("10.47.255.255")), "")
	count(broadcast)
	copies(quiet, broadcast.Group, 1, 1)
	harness.Equal(t, "the broadcasts that enter it", count(broadcast), 0)

	nodes[2].Restart("WEAVE_MULTICAST=all")
	m.Eventually("a node that asks for all gets a group with no member", func() bool {
		return strings.Contains(copiesOf(wire, quiet, groupAt(nobodysGroup)), "1-3:vxlan")
	})
}

var reportWrites = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="multicastreports".*verb="(?:APPLY|PATCH)".* (\d+)$`)

func TestAStormOfJoinsCostsFewWritesAndNoOtherNamespacesGroups(t *testing.T) {
	c := harness.NewCluster(t)
	nodes := c.Join(2)
	c.SetNamespace("storm", nil)
	m, sender := nodes[1], nodes[0].AddPod()
	stormy, calm := m.RunPod(harness.KubePod{Namespace: "storm", Name: "stormy"}), m.RunPod(harness.PodWithRole("calm", "none"))
	writes := func() (sum int) {
		for _, match := range reportWrites.FindAllSubmatch(c.Do("GET", "/metrics", ""), -1) {
			n, _ := strconv.Atoi(string(match[1]))
			sum += n
		}
		return sum
	}
	before, start := writes(), time.Now()
	for i := range 600 {
		stormy.Join(fmt.Sprintf("239.7.%d.%d", i/200, 2+i%200))
		if i%15 == 0 { // Linux reports only once the joins pause
			time.Sleep(60 * time.Millisecond)
		}
	}
	sender.AwaitDelivery(calm.Join(group4))
	awaitMetric(m, "weave_multicast_ignored_joins", "88")
	nodes[0].Eventually("the groups within the limit have entries", func() bool {
		return nodes[0].Sh("bridge fdb show dev weave-flood | grep -c ^01:00:5e:07") == "512"
	})
	// However slow the machine is: a burst, one for the other pod, and one a second.
	if made, allowed := writes()-before, 12+int(time.Since(start).Seconds()); made == 0 || made > allowed {
		t.Errorf("600 joins made %d writes; %d are allowed", made, allowed)
	}
}

func TestEncryptedMulticastGoesOnlyToMembers(t *testing.T) {
	for ranges, overhead := range map[string]int{harness.DualRange: 50, "IPALLOC_RANGE=fd00:32::/64": 70} {
		t.Run(ranges, func(t *testing.T) {
			c := harness.NewCluster(t, ranges, harness.Password)
			nodes := c.Join(3)
			c.AwaitPaths(harness.Encrypted)
			sender, member, wire := nodes[0].AddPod(), nodes[1].AddPod(), c.Capture()
			for _, addr := range member.Addrs {
				r := member.Join(map[bool]string{true: group4, false: group6}[addr.Is4()])
				sender.AwaitDelivery(r)
				harness.Equal(t, "the copies in the clear", copiesOf(wire, sender, r.Group), "")
				size := 1440 - 28
				if addr.Is6() { // Linux does not fragment the tunnel's packet for these
					size = 1440 - 48 - overhead
				}
				wantDelivery(sender, r, strings.Repeat("x", size))
			}
			harness.Equal(t, "what a node with no member has got", nodes[2].Statistic("weave-wgflood", "rx_packets"), "0")
			everyone := harness.Receiver{UDPConn: nodes[2].AddPod().ListenUDP(7), Group: netip.MustParseAddrPort("[ff02::1]:7")}
			sender.AwaitDelivery(everyone)
		})
	}
}
