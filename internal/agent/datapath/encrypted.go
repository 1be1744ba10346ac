package datapath

import (
	"errors"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath/wireguard"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

func (k *kernel) isUserspace() bool { return k.wireGuard.IsUserspace() }

func (k *kernel) readSessions() map[cluster.Key]paths.Session {
	if k.sessionThrottle.Remaining() > 0 {
		return nil
	}
	start := time.Now()
	sessions, _ := k.wireGuard.Read() // the next apply reads again, and repairs or reports
	k.sessionThrottle.Pause(start, auditPauseFactor)
	return sessions
}

// ensureWireGuard returns the index of the device, or 0 if nothing is to be sent through it.
func (k *kernel) ensureWireGuard(s *State, changed bool) (index int, err error) {
	switch {
	case s.WireGuard == InUse:
		if changed {
			k.wireGuardPeers = wireguard.PeersFor(s.Paths)
		}
		k.wireGuardGone = false
		device := wireguard.Config{PrivateKey: s.privateKey, Port: s.listenPort(paths.WireGuard), MTU: s.MTU, Gateways: s.tunnelAddrs()}
		index, err = k.wireGuard.EnsureDevice(device)
		return index, errors.Join(err, k.wireGuard.SetPeers(k.wireGuardPeers))
	case s.WireGuard == Unused && !k.wireGuardGone:
		if err := k.removeEncryptedFlood(); err != nil {
			return 0, err
		}
		gone, err := k.wireGuard.Remove()
		k.wireGuardGone = gone && err == nil
		return 0, err
	}
	return 0, nil
}

func (k *kernel) removeEncryptedFlood() error {
	link, err := k.host.Link(node.EncryptedFlood)
	if errors.Is(err, netutil.ErrNoLink) {
		return nil
	} else if err != nil {
		return err
	}
	return k.host.DeleteLink(link)
}

// removeWireGuardPeers comes after the routes have moved.
func (k *kernel) removeWireGuardPeers(s *State) error {
	if s.WireGuard != InUse {
		return nil
	}
	return k.wireGuard.RemovePeers(k.wireGuardPeers)
}
