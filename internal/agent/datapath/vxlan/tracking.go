package vxlan

import (
	"log/slog"
	"slices"

	"weave-cni/internal/agent/nft"
)

const (
	// trackedMarker is an empty set, by which the next agent learns that the host's firewall needs conntrack.
	trackedMarker = "tracked"
	// minDrops is how many untracked packets the firewall must drop between two checks. One may just be on its way.
	minDrops = 2
	// The counters are in chains of their own, since those are read each tick and a rule's matches are slow to decode.
	beforeChain, afterChain = "untrack", "passed"
)

// tracking keeps the tunnels' own packets out of conntrack, where every pod connection would add two entries.
// A firewall that admits the port only in the state NEW drops untracked packets. So these are counted before
// and after the firewall, and once it drops some they are tracked again, for as long as the table stays.
type tracking struct {
	tracked bool
	started bool
	dropped int64 // the most that has been seen
}

// A counterReader is the tunnels' table in the kernel.
type counterReader interface {
	Counted(chain string) uint64
	Elements(family nft.Family, set string) (keys []string, found bool, err error)
}

// update reports whether the packets are to be tracked from now on. Call it before each Apply, and once each tick.
func (t *tracking) update(table counterReader, recreating bool) (switched bool) {
	if !t.started {
		_, marked, _ := table.Elements(nft.Inet, trackedMarker) // if it cannot be read, neither can the table be written
		t.tracked, t.started = t.tracked || marked, true
	}
	if t.tracked || recreating {
		t.dropped = 0
		return false
	}
	// In this order, packets that pass between the readings can only lower the result.
	before := table.Counted(beforeChain)
	dropped := int64(before) - int64(table.Counted(afterChain))
	t.tracked, t.dropped = dropped-t.dropped >= minDrops, max(t.dropped, dropped)
	if t.tracked {
		slog.Info("the host's firewall drops some of the tunnel's packets; tracking them until the next reboot, " +
			"in case it admits only those in the conntrack state NEW")
	}
	return t.tracked
}

func (t *tracking) addChains(table nft.Table, c Config, podLinks []string) {
	ip := nft.IPOf(c.Underlay)
	if t.tracked {
		table.Sets[trackedMarker] = nft.Set{Key: []nft.Field{nft.Protocol}}
		return
	}
	between := func(self, peer nft.Field) nft.Rule {
		return nft.ToUDPPort(c.Port).With(ip.Packet, nft.Is(self, nft.Addr(c.Underlay)), nft.In(peer, nodeSet(ip)))
	}
	in, out := slices.Concat(between(ip.Destination, ip.Source), nft.NotFromLinks(podLinks)), between(ip.Source, ip.Destination)
	add := func(chain, suffix string, hook nft.Hook, match nft.Rule) {
		table.Chains[chain+suffix] = nft.Chain{Hook: hook, Rules: []nft.Rule{slices.Concat(match, nft.Rule{nft.Jump(chain)})}}
	}
	table.Chains[beforeChain] = nft.Chain{Rules: []nft.Rule{{nft.Count, nft.NoTrack}}}
	add(beforeChain, "-in", nft.Prerouting(nft.BeforeConntrack), in)
	add(beforeChain, "-out", nft.Output(nft.BeforeConntrack), out)
	table.Chains[afterChain] = nft.Chain{Rules: []nft.Rule{{nft.Count}}}
	add(afterChain, "-in", nft.Input(nft.AfterIPVS), in)
	add(afterChain, "-out", nft.Output(nft.AfterIPVS), out)
}
