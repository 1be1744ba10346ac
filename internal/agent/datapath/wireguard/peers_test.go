package wireguard

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/paths"
)

var names = []string{"a", "b", "c", "d"}

func path(i int, via string, blocks ...byte) paths.Path {
	published := cluster.Published{Encryption: &cluster.Encryption{PublicKey: cluster.Key{byte(i + 1)}}}
	p := paths.Path{Peer: paths.Peer{Node: &cluster.Node{Name: names[i], Published: published}}}
	p.Via, p.Preshared, p.Endpoint = via, cluster.Key{9}, netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}), 6783)
	for _, block := range blocks {
		p.Blocks = append(p.Blocks, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i), block}), 24))
	}
	return p
}

func ownersOf(peers Peers) map[netip.Prefix]wgtypes.Key {
	owners := map[netip.Prefix]wgtypes.Key{}
	for key, peer := range peers {
		for _, prefix := range peer.allowedIPs {
			owners[prefix] = wgtypes.Key(key)
		}
	}
	return owners
}

// It does to a map of owners what WireGuard would.
func TestChangesReachTheGoalAndNeverDropAWantedAddress(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	someState := func() Peers {
		var all []paths.Path
		for i := range names {
			all = append(all, path(i, []string{"", "", "a", "b"}[random.IntN(4)], []byte{0, 1, 2}[random.IntN(4):]...))
		}
		return PeersFor(all)
	}
	for range 500 {
		have, want := someState(), someState()
		before, owners, after := ownersOf(have), ownersOf(have), ownersOf(want)
		for _, config := range slices.Concat(changes(have, want)...) {
			for _, prefix := range prefixes(config.AllowedIPs) {
				owners[prefix] = config.PublicKey
			}
			maps.DeleteFunc(owners, func(_ netip.Prefix, owner wgtypes.Key) bool { return config.Remove && owner == config.PublicKey })
			for prefix := range after {
				if _, had := before[prefix]; config.ReplaceAllowedIPs || (had && owners[prefix] == wgtypes.Key{}) {
					t.Fatalf("%v has no owner for a moment", prefix)
				}
			}
		}
		if !maps.Equal(owners, after) {
			t.Fatalf("got %v, want %v", owners, after)
		}
	}
}

func TestOnlyTheEntryThatDiffersIsTouched(t *testing.T) {
	for name, c := range map[string]struct {
		change           func(have *Peer, want *paths.Path)
		requests         int
		endpoint, remove bool
	}{
		"nothing":      {func(*Peer, *paths.Path) {}, 0, false, false},
		"the password": {func(_ *Peer, p *paths.Path) { p.Preshared[0]++ }, 1, false, false},
		"its NAT":      {func(_ *Peer, p *paths.Path) { p.BehindNAT = true }, 1, false, false},
		"its address":  {func(_ *Peer, p *paths.Path) { p.Endpoint = path(3, "").Endpoint }, 1, true, false},
		"an attempt":   {func(_ *Peer, p *paths.Path) { p.Attempt++ }, 3, true, true},
		"a restart":    {func(have *Peer, _ *paths.Path) { have.adopted, have.endpoint = true, netip.AddrPort{} }, 0, false, false},
	} {
		all := []paths.Path{path(0, "", 0), path(1, "", 0)}
		have, key := PeersFor(all), cluster.Key{2}
		old := have[key]
		c.change(&old, &all[1])
		have[key] = old
		steps := changes(have, PeersFor(all))
		if slices.ContainsFunc(steps, func(step []wgtypes.PeerConfig) bool { return len(step) > 1 }) {
			t.Errorf("for %s, a step names the key twice: %+v", name, steps)
		}
		got := slices.Concat(steps...)
		has := func(match func(wgtypes.PeerConfig) bool) bool { return slices.ContainsFunc(got, match) }
		if len(got) != c.requests || has(func(p wgtypes.PeerConfig) bool { return p.PublicKey != wgtypes.Key(key) }) ||
			has(func(p wgtypes.PeerConfig) bool { return p.Endpoint != nil }) != c.endpoint ||
			has(func(p wgtypes.PeerConfig) bool { return p.Remove }) != c.remove {
			t.Errorf("for %s: got %+v", name, got)
		}
	}
}
