package api

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"strings"

	"weave-cni/internal/usertext"
)

// The layout and labels are Weave Net's, for the scripts that read them.

// Topic returns what "weave status NAME" prints, and whether there is such a topic.
func (r Report) Topic(name string) (lines []string, ok bool) {
	switch name {
	case "":
		return r.status(), true
	case "peers":
		return r.peers(), true
	case "connections":
		return r.connections(), true
	case "ipam":
		return r.ipam(), true
	}
	return nil, false
}

// Count returns how many connections are in a state.
func (r Report) Count(state string) (count int) {
	for _, peer := range r.Peers {
		if peer.State == state {
			count++
		}
	}
	return count
}

func (r Report) status() (lines []string) {
	add := func(label string, value any) { lines = append(lines, fmt.Sprintf("%15s: %v", label, value)) }
	service := func(name string) {
		lines = append(lines, "")
		add("Service", name)
	}
	add("Version", r.Version)
	for _, problem := range r.Problems {
		add("Problem", problem)
	}
	if r.Move.State != "" {
		add("Migration", "from "+NetworkTitle(r.Move.From)+": "+r.Move.Describe())
	}
	service("router")
	add("Protocol", r.Encryption.protocol())
	add("Name", peerName(r.MAC, r.Node))
	add("Encryption", r.Encryption.summary())
	add("Connections", r.countConnections())
	add("Peers", len(r.Peers)+1)
	if len(r.Encryption.TrustedSubnets) > 0 {
		add("TrustedSubnets", usertext.Join(r.Encryption.TrustedSubnets, ", "))
	}
	add("MTU", r.MTU)
	service("ipam")
	add("Status", r.ipamStatus())
	for _, whole := range r.Ranges {
		add("Range", whole.CIDR)
		add("DefaultSubnet", whole.CIDR)
		add("Blocks", cmp.Or(usertext.Join(whole.Blocks, " "), "none"))
		add("Addresses", fmt.Sprintf("%d used, %d free", whole.Used, whole.Free))
	}
	service("policy")
	if r.Policy.Enabled {
		add("Policies", fmt.Sprintf("%d (%d select pods on this node)", r.Policy.Cluster, r.Policy.Local))
	} else {
		add("Policies", "not enforced (EXPECT_NPC=0)")
	}
	for _, held := range r.Policy.Held {
		add("Held", held)
	}
	for _, refused := range r.Policy.Refused {
		add("Refused", refused+" is too large, and allows nothing")
	}
	return lines
}

// IsOn is false too in the report of an agent from before encryption.
func (e Encryption) IsOn() bool { return e.Mode == EncryptionRequired || e.Mode == EncryptionOptional }

func (e Encryption) summary() string {
	return cmp.Or(map[string]string{EncryptionRequired: "enabled", EncryptionOptional: "optional"}[e.Mode], "disabled")
}

func (e Encryption) protocol() string {
	switch {
	case !e.IsOn():
		return PathVXLAN
	case e.Userspace:
		return "wireguard-go"
	}
	return PathWireGuard
}

// Datapath returns Weave Net's word for where the packets to a peer are handled: fastdp in the kernel, and sleeve in user space.
func (r Report) Datapath(p Peer) string {
	if p.Path == PathWireGuard && r.Encryption.Userspace {
		return "sleeve"
	}
	return "fastdp"
}

// Describe returns the path in words, such as "encrypted wireguard via node3".
func (p Peer) Describe() string {
	words := cmp.Or(p.Path, PathVXLAN) // an earlier agent had no other
	if p.Path == PathWireGuard {
		words = "encrypted " + words
	}
	if p.Via != "" {
		words += " via " + p.Via
	}
	return words
}

func (r Report) countConnections() string {
	var counts []string
	for _, state := range []string{Established, Pending, Failed} {
		if count := r.Count(state); count > 0 {
			counts = append(counts, fmt.Sprint(count, " ", state))
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%d (%s)", len(r.Peers), strings.Join(counts, ", ")), " ()")
}

func (r Report) ipamStatus() string {
	if r.Move.IsUnderWay() {
		return NetworkTitle(r.Move.From) + " gives out the addresses"
	}
	for _, whole := range r.Ranges {
		switch {
		case whole.Exhausted && whole.Free == 0:
			return "the range " + whole.CIDR.String() + " is used up"
		case len(whole.Blocks) == 0:
			return "waiting for a block of " + whole.CIDR.String()
		case !whole.Gateway.IsValid():
			return "starting"
		case whole.Free == 0:
			return "waiting for another block of " + whole.CIDR.String()
		}
	}
	return "ready"
}

func peerName(mac, node string) string { return mac + "(" + node + ")" }

func (p Peer) address() string {
	if !p.Address.IsValid() {
		return "-"
	}
	return p.Address.String()
}

// peers shows only this node's connections: nodes do not share theirs.
func (r Report) peers() []string {
	lines := []string{peerName(r.MAC, r.Node)}
	for _, p := range r.Peers {
		lines = append(lines, fmt.Sprintf("   -> %-21s %-37s %s", p.address(), peerName(p.MAC, p.Node), p.State))
	}
	return lines
}

func (r Report) connections() (lines []string) {
	for _, p := range r.Peers {
		line := fmt.Sprintf("-> %-21s %-11s %s %s mtu=%d", p.address(), p.State, r.Datapath(p), peerName(p.MAC, p.Node), r.MTU)
		if p.Path != PathNone {
			line += " " + p.Describe()
		}
		if p.Note != "" {
			line += " (" + p.Note + ")"
		}
		if p.Cause != "" {
			line += ": " + p.Cause
		}
		lines = append(lines, line)
	}
	return lines
}

func (r Report) ipam() (lines []string) {
	for _, whole := range r.Ranges {
		add := func(name string, blocks []netip.Prefix, note string) {
			size := whole.AddressesIn(blocks)
			line := fmt.Sprintf("%-37s %8.0f IPs (%04.1f%% of total) %s", name, size, 100*size/whole.Size(), note)
			line = strings.TrimSpace(line)
			if len(r.Ranges) > 1 {
				line += " in " + whole.CIDR.String()
			}
			lines = append(lines, line)
		}
		add(peerName(r.MAC, r.Node), whole.Blocks, fmt.Sprintf("(%d active)", whole.Used))
		for _, p := range r.Peers {
			add(peerName(p.MAC, p.Node), p.Blocks, map[string]string{Failed: "- unreachable!"}[p.State])
		}
	}
	return lines
}

// Size returns how many addresses the range has.
func (r Range) Size() float64 { return r.AddressesIn([]netip.Prefix{r.CIDR}) }

// AddressesIn returns how many of the range's addresses are in the blocks.
func (r Range) AddressesIn(blocks []netip.Prefix) (size float64) {
	for _, block := range blocks {
		if r.CIDR.Overlaps(block) {
			size += math.Ldexp(1, block.Addr().BitLen()-block.Bits())
		}
	}
	return size
}
