package vxlan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/multicast"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
)

// OverLimitChain counts the packets that the flood limit drops, in the bridge table.
const OverLimitChain = "over-limit"

const mayCrossChain, reportersSet = "may-cross", "reporters"

// Multicast is what the bridge table needs to know of the settings.
type Multicast struct {
	Off        bool
	IPv6       bool // its groups cross too
	Snoops     bool // the agent listens to IGMP and MLD
	FloodLimit int  // in copies a second, for each pod; 0 if the kernel cannot limit
}

// Groups is what it needs to know of a [multicast.Plan].
type Groups struct {
	Tunnels     [2]TunnelGroups
	PacketLimit int
}

// TunnelGroups is the part of [Groups] for one tunnel.
type TunnelGroups struct {
	WithEntries  []string // MACs, in order
	FloodsOthers bool
}

// GroupsOf takes the flood limit in copies a second.
func GroupsOf(plan *multicast.Plan, floodLimit int) Groups {
	g := Groups{PacketLimit: plan.PacketLimit(floodLimit)}
	for i, t := range plan.Tunnels {
		g.Tunnels[i].FloodsOthers = t.FloodsOthers
		for mac := range t.Entries {
			g.Tunnels[i].WithEntries = append(g.Tunnels[i].WithEntries, string(mac[:]))
		}
		slices.Sort(g.Tunnels[i].WithEntries)
	}
	return g
}

var (
	broadcastMAC = cluster.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	isIGMP       = nft.Is(nft.Protocol, nft.Byte(uint8(unix.IPPROTO_IGMP)))
	// reportRate is far above what a pod with the most groups sends, and keeps one that sends more from drowning out the others.
	reportRate = nft.Rate{PerSecond: 200, Burst: 2000}
)

// floodGuard decides what enters the flood devices. It does so on the hooks forward and output, since postrouting knows no sender.
// All of it is in the tunnels' table: after a rollback an earlier release replaces that, and would leave any other in force.
func floodGuard(c Config, groups Groups) nft.Table {
	t := nft.NewTable(nft.Bridge)
	t.Chains[mayCrossChain] = nft.Chain{Rules: mayCross(c)}
	t.Chains[OverLimitChain] = nft.Chain{Rules: []nft.Rule{{nft.Count, nft.Drop}}}
	plain, encrypted := nft.Name(node.FloodTunnel), nft.Name(node.EncryptedFlood)
	devices := []string{multicast.Clear: node.FloodTunnel}
	var arriving, forward, output []nft.Rule
	if c.Encrypted {
		devices = append(devices, node.EncryptedFlood)
		// Unicast must come through WireGuard itself, which takes each address only from the node that has it.
		arriving = []nft.Rule{{nft.Is(nft.InName, encrypted), nft.Jump(mayCrossChain)}}
		forward = []nft.Rule{ // a port is isolated only once it is up
			{nft.Is(nft.InName, encrypted), nft.Is(nft.OutName, plain), nft.Drop},
			{nft.Is(nft.InName, plain), nft.Is(nft.OutName, encrypted), nft.Drop},
		}
	}
	if c.Multicast.Off {
		arriving = []nft.Rule{{nft.Is(nft.InName, plain), nft.Drop}, {nft.Is(nft.InName, encrypted), nft.Drop}}
	}
	if c.Multicast.Snoops {
		fromPods, fromHost := addSnooping(t)
		forward, output = append(forward, nft.Rule{nft.ToGroupMAC, fromPods}), append(output, nft.Rule{nft.ToGroupMAC, fromHost})
	}
	for tunnel, device := range devices {
		fromPods, fromHost := addExits(t, c, device, groups.Tunnels[tunnel], groups.PacketLimit)
		toDevice := nft.Is(nft.OutName, nft.Name(device))
		forward, output = append(forward, nft.Rule{toDevice, fromPods}), append(output, nft.Rule{toDevice, fromHost})
	}
	t.Chains["forward"] = nft.Chain{Hook: nft.Forward(nft.BeforeConntrack), Rules: forward}
	t.Chains["output"] = nft.Chain{Hook: nft.Output(nft.BeforeConntrack), Rules: output}
	if arriving != nil {
		t.Chains["prerouting"] = nft.Chain{Hook: nft.Prerouting(nft.BeforeConntrack), Rules: arriving}
	}
	return t
}

// mayCross returns for multicast and broadcast, and drops the rest. Every new link sends IGMP, MLD and discovery, which stay.
// What goes to all hosts gets the broadcast MAC, since it shares its own with groups such as 239.0.0.1, which may have an entry.
func mayCross(c Config) []nft.Rule {
	to := func(addr netip.Addr) nft.Rule {
		return nft.Rule{nft.IPOf(addr).Frame, nft.Is(nft.IPOf(addr).Destination, nft.Addr(addr))}
	}
	asBroadcast, ip := nft.SetDestinationMAC(broadcastMAC[:]), nft.IPv4
	rules := []nft.Rule{
		{ip.Frame, isIGMP, nft.Drop},
		to(multicast.AllHosts4).With(asBroadcast),
		{ip.Frame, nft.Within(ip.Destination, ip.Multicast), nft.Return},
		to(netip.AddrFrom4([4]byte{255, 255, 255, 255})).With(nft.Return),
	}
	for _, whole := range c.Ranges {
		if ip.Has(whole.Addr()) {
			rules = append(rules, to(grant.LastAddr(whole)).With(nft.Return))
		}
	}
	if ip = nft.IPv6; c.Multicast.IPv6 {
		const firstControl, lastControl = 130, 143 // MLD and neighbour discovery
		toGroup := nft.Rule{ip.Frame, nft.Within(ip.Destination, ip.Multicast)}
		for _, stays := range multicast.OnNode6 {
			toGroup = append(toGroup, nft.Not(nft.Within(ip.Destination, stays)))
		}
		rules = append(rules, ofICMPv6Types(firstControl, lastControl).With(nft.Drop),
			to(multicast.AllHosts6).With(asBroadcast), toGroup.With(nft.Return))
	}
	return append(rules, nft.Rule{nft.Drop})
}

func ofICMPv6Types(first, last uint8) nft.Rule {
	isICMPv6 := nft.Is(nft.Protocol, nft.Byte(uint8(unix.IPPROTO_ICMPV6)))
	return nft.Rule{nft.IPv6.Frame, isICMPv6, nft.Between(nft.ICMPv6Type, nft.Byte(first), nft.Byte(last))}
}

// addSnooping hands the agent the copy of each IGMP or MLD message that is bound for the flood device. As on any snooping switch,
// pods get none: one that heard another's report could hold back its own.
func addSnooping(t nft.Table) (fromPods, fromHost nft.Step) {
	const mld1Report, mld1Done, mld2Report = 131, 132, 143
	t.Sets[reportersSet] = nft.Set{Key: []nft.Field{nft.InName}, Meters: true}
	add := func(sender string, withinRate nft.Step) nft.Step {
		t.Chains["report-of-"+sender] = nft.Chain{Rules: []nft.Rule{
			{nft.Is(nft.OutName, node.HostVethPrefix), nft.Drop},
			{nft.Is(nft.OutName, nft.Name(node.FloodTunnel)), withinRate, nft.Tap},
		}}
		report := nft.Jump("report-of-" + sender)
		t.Chains["snoop-"+sender] = nft.Chain{Rules: []nft.Rule{
			{nft.IPv4.Frame, isIGMP, report},
			ofICMPv6Types(mld1Report, mld1Done).With(report),
			ofICMPv6Types(mld2Report, mld2Report).With(report),
		}}
		return nft.Jump("snoop-" + sender)
	}
	return add("pods", nft.EachUnder(reportRate, nft.InName, reportersSet)), add("host", nft.Under(reportRate))
}

// addExits adds the chains for what pods, and what the host, send to one device. A group with entries goes to its members alone.
// The device floods any other frame, so that is dropped if nobody can need it, and otherwise limited.
func addExits(t nft.Table, c Config, device string, groups TunnelGroups, limit int) (fromPods, fromHost nft.Step) {
	name := strings.TrimPrefix(device, "weave-")
	t.Sets[name+"-groups"] = nft.Set{Key: []nft.Field{nft.DestinationMAC}, Elements: nft.KeysOf(groups.WithEntries)}
	common := []nft.Rule{{nft.Jump(mayCrossChain)}, {nft.In(nft.DestinationMAC, name+"-groups"), nft.Accept}}
	if !groups.FloodsOthers {
		common = append(common, nft.Rule{nft.Not(nft.Is(nft.DestinationMAC, string(broadcastMAC[:]))), nft.Drop})
	}
	pods, host := slices.Clone(common), slices.Clone(common)
	if c.Multicast.FloodLimit > 0 {
		// A datagram that leaves as many fragments is one packet here, so bytes count too.
		for unit, rate := range []nft.Rate{nft.PacketRate(limit), nft.ByteRate(limit, c.MTU)} {
			set := fmt.Sprintf("%s-%s-%d", name, [...]string{"packets", "bytes"}[unit], rate.PerSecond)
			t.Sets[set] = nft.Set{Key: []nft.Field{nft.InName}, Meters: true}
			pods = append(pods, nft.Rule{nft.Not(nft.EachUnder(rate, nft.InName, set)), nft.Jump(OverLimitChain)})
			host = append(host, nft.Rule{nft.Not(nft.Under(rate)), nft.Jump(OverLimitChain)})
		}
	}
	t.Chains["pods-to-"+name], t.Chains["host-to-"+name] = nft.Chain{Rules: pods}, nft.Chain{Rules: host}
	return nft.Jump("pods-to-" + name), nft.Jump("host-to-" + name)
}
