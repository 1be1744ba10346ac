package wireguard

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/node"
)

const (
	// keepalive holds a NAT's mapping, of which the shortest in common use last 30 s.
	keepalive = 25 * time.Second
	// peersPerRequest is the most that wgctrl sends in one message. With more, it sends one for each.
	peersPerRequest = 32
)

// A Peer is an entry of the device.
type Peer struct {
	preshared  cluster.Key
	allowedIPs []netip.Prefix // in order
	keepalive  time.Duration
	// These two are as this agent last set them. WireGuard moves the endpoint to where packets come from, and that is no damage.
	endpoint netip.AddrPort
	attempt  int
	adopted  bool // an earlier agent set them
}

// Peers are the entries, by public key.
type Peers map[cluster.Key]Peer

// A device is what the driver knows of it.
type device struct {
	publicKey wgtypes.Key
	port      int
	peers     Peers
}

// PeersFor returns an entry for each peer that shares a password, whatever its path, since it may send through WireGuard first.
// A relay's entry has the blocks of the peers behind it.
func PeersFor(all []paths.Path) Peers {
	peers, keys := make(Peers, len(all)), make(map[string]cluster.Key, len(all))
	for _, path := range all {
		if path.Preshared.IsZero() {
			continue
		}
		peer := Peer{preshared: path.Preshared, endpoint: path.Endpoint, attempt: path.Attempt}
		if path.BehindNAT {
			peer.keepalive = keepalive
		}
		keys[path.Name] = path.Published.Encryption.PublicKey
		peers[keys[path.Name]] = peer
	}
	for _, path := range all {
		if key, has := keys[cmp.Or(path.Via, path.Name)]; has {
			peer := peers[key]
			peer.allowedIPs = append(peer.allowedIPs, path.Destinations()...)
			peers[key] = peer
		}
	}
	for _, peer := range peers {
		slices.SortFunc(peer.allowedIPs, netip.Prefix.Compare)
	}
	return peers
}

// Read returns the sessions, and has the next change start from the entries as they are. It returns nil if there is no device.
func (d *Driver) Read() (map[cluster.Key]paths.Session, error) {
	if d.client == nil {
		return nil, nil
	}
	found, err := d.client.Device(node.EncryptedTunnel)
	last := cmp.Or(d.have, &device{})
	if err != nil {
		d.have = nil
		return nil, fmt.Errorf("read the WireGuard device %s: %w", node.EncryptedTunnel, err)
	}
	d.have = &device{found.PublicKey, found.ListenPort, make(Peers, len(found.Peers))}
	sessions := make(map[cluster.Key]paths.Session, len(found.Peers))
	for _, p := range found.Peers {
		key, endpoint := cluster.Key(p.PublicKey), p.Endpoint.AddrPort()
		peer, known := last.peers[key]
		peer.preshared, peer.keepalive, peer.allowedIPs = cluster.Key(p.PresharedKey), p.PersistentKeepaliveInterval, prefixes(p.AllowedIPs)
		peer.adopted = (!known || peer.adopted) && endpoint.IsValid()
		d.have.peers[key] = peer
		sessions[key] = paths.Session{
			Endpoint:  netip.AddrPortFrom(endpoint.Addr().Unmap(), endpoint.Port()),
			Handshake: p.LastHandshakeTime, Received: p.ReceiveBytes,
		}
	}
	return sessions, nil
}

// SetPeers adds and changes entries. It touches none that is right, and removes none.
func (d *Driver) SetPeers(want Peers) error {
	if d.have == nil {
		return nil // EnsureDevice has failed, and said why
	}
	if err := d.configurePeers(changes(d.have.peers, want)...); err != nil {
		return err
	}
	maps.Copy(d.have.peers, want)
	return nil
}

// RemovePeers removes unwanted entries, as many as one request holds. The next call goes on with the rest.
func (d *Driver) RemovePeers(want Peers) error {
	if d.have == nil {
		return nil
	}
	var removals []wgtypes.PeerConfig
	for key := range d.have.peers {
		if _, wanted := want[key]; !wanted && len(removals) < peersPerRequest {
			removals = append(removals, wgtypes.PeerConfig{PublicKey: wgtypes.Key(key), Remove: true})
			delete(d.have.peers, key)
		}
	}
	return d.configurePeers(removals)
}

// changes returns the steps that turn the entries into those wanted, with no moment at which a wanted address has none.
// No step names a key twice: when wgctrl splits a request, it sends a key's settings only the first time.
func changes(have, want Peers) [][]wgtypes.PeerConfig {
	var removals, entries, keepalives []wgtypes.PeerConfig
	stray := map[netip.Prefix]bool{}
	for key, wanted := range want {
		old, had := have[key]
		if old.adopted {
			old.endpoint, old.attempt = wanted.endpoint, wanted.attempt
		}
		isAttempt := wanted.attempt != old.attempt
		if had && isAttempt {
			removals, old = append(removals, wgtypes.PeerConfig{PublicKey: wgtypes.Key(key), Remove: true}), Peer{}
		}
		for _, prefix := range without(old.allowedIPs, wanted.allowedIPs) {
			stray[prefix] = true
		}
		entry, differs := difference(key, old, wanted)
		if isAttempt { // turning keepalives on sends one, which takes a handshake
			reset := wgtypes.PeerConfig{PublicKey: entry.PublicKey, PersistentKeepaliveInterval: new(wanted.keepalive)}
			keepalives = append(keepalives, reset)
			entry.PersistentKeepaliveInterval = new(keepalive)
		}
		if differs {
			entries = append(entries, entry)
		}
	}
	return append([][]wgtypes.PeerConfig{removals, entries, keepalives}, removeStray(stray, want)...)
}

// difference only adds addresses. An entry that had one of them loses it.
func difference(key cluster.Key, old, wanted Peer) (entry wgtypes.PeerConfig, differs bool) {
	entry.PublicKey = wgtypes.Key(key)
	added := without(wanted.allowedIPs, old.allowedIPs)
	if len(added) == 0 && old.preshared == wanted.preshared && old.keepalive == wanted.keepalive && old.endpoint == wanted.endpoint {
		return entry, false
	}
	entry.PresharedKey, entry.PersistentKeepaliveInterval = new(wgtypes.Key(wanted.preshared)), new(wanted.keepalive)
	entry.AllowedIPs = ipNets(added)
	if old.endpoint != wanted.endpoint {
		entry.Endpoint = net.UDPAddrFromAddrPort(wanted.endpoint)
	}
	return entry, true
}

// removeStray takes from their entries the addresses that no other entry has taken. wgctrl can only replace all of
// an entry's addresses, which drops its packets meanwhile. So they pass to a scratch entry, which is then removed.
func removeStray(stray map[netip.Prefix]bool, want Peers) [][]wgtypes.PeerConfig {
	for _, peer := range want {
		for _, prefix := range peer.allowedIPs {
			delete(stray, prefix)
		}
	}
	if len(stray) == 0 {
		return nil
	}
	var scratch wgtypes.Key
	_, _ = rand.Read(scratch[:]) // it never fails
	return [][]wgtypes.PeerConfig{
		{{PublicKey: scratch, AllowedIPs: ipNets(slices.Collect(maps.Keys(stray)))}}, {{PublicKey: scratch, Remove: true}},
	}
}

func (d *Driver) configurePeers(steps ...[]wgtypes.PeerConfig) error {
	for _, step := range steps {
		for request := range slices.Chunk(step, peersPerRequest) {
			if err := d.configure(wgtypes.Config{Peers: request}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Driver) configure(c wgtypes.Config) error {
	if err := d.client.ConfigureDevice(node.EncryptedTunnel, c); err != nil {
		d.have = nil
		return fmt.Errorf("configure the WireGuard device %s: %w", node.EncryptedTunnel, err)
	}
	return nil
}

func without(items, unwanted []netip.Prefix) (rest []netip.Prefix) {
	for _, item := range items {
		if _, found := slices.BinarySearchFunc(unwanted, item, netip.Prefix.Compare); !found {
			rest = append(rest, item)
		}
	}
	return rest
}

// prefixes returns them in order.
func prefixes(networks []net.IPNet) []netip.Prefix {
	all := make([]netip.Prefix, len(networks))
	for i, network := range networks {
		addr, _ := netip.AddrFromSlice(network.IP)
		bits, _ := network.Mask.Size()
		all[i] = netip.PrefixFrom(addr.Unmap(), bits)
	}
	slices.SortFunc(all, netip.Prefix.Compare)
	return all
}

func ipNets(all []netip.Prefix) []net.IPNet {
	networks := make([]net.IPNet, len(all))
	for i, prefix := range all {
		networks[i] = net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
	}
	return networks
}
