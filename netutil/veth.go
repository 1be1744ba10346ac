package netutil

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Veth describes a pair of links, one here and its peer in another namespace.
type Veth struct {
	Name     string
	MAC      net.HardwareAddr
	MTU      int
	PeerName string
	PeerIn   *Namespace
}

// AddVeth creates the pair, both ends down, in one request. The error wraps
// [io/fs.ErrExist] if either name is taken.
func (ns *Namespace) AddVeth(v Veth) (link, peer Link, err error) {
	peerMAC := randomMAC()
	peerParts := append(vethEnd(v.PeerName, peerMAC, v.MTU), uint32Attr(unix.IFLA_NET_NS_FD, int(v.PeerIn.handle.Fd())))
	err = ns.addLink("veth", vethEnd(v.Name, v.MAC, v.MTU), nested(nl.VETH_INFO_PEER, peerParts...))
	if err != nil {
		return link, peer, wrap(err, "create the veth pair %q and %q", v.Name, v.PeerName)
	}
	// Check the random MAC: by now the name could belong to a pair that was created later.
	peer, err = v.PeerIn.Link(v.PeerName)
	if err == nil && !bytes.Equal(peer.MAC, peerMAC) {
		err = ErrNoLink
	}
	if errors.Is(err, ErrNoLink) {
		return link, Link{}, fmt.Errorf("%q was deleted as soon as it was created: %w", v.PeerName, err)
	}
	return Link{Index: peer.Peer, Name: v.Name, Kind: peer.Kind, MAC: v.MAC, MTU: v.MTU, Peer: peer.Index}, peer, err
}

func vethEnd(name string, mac net.HardwareAddr, mtu int) []part {
	return append(newLink(name, mac, mtu),
		// Otherwise the kernel makes a queue per CPU, then waits for RCU to drop all but one.
		uint32Attr(unix.IFLA_NUM_TX_QUEUES, 1), uint32Attr(unix.IFLA_NUM_RX_QUEUES, 1))
}

// newLink always sets the MAC: udev replaces one that the kernel chose.
func newLink(name string, mac net.HardwareAddr, mtu int) []part {
	return []part{linkHeader(0), stringAttr(unix.IFLA_IFNAME, name), nl.NewRtAttr(unix.IFLA_ADDRESS, mac), uint32Attr(unix.IFLA_MTU, mtu)}
}

func linkInfo(kind string, options ...part) part {
	return nested(unix.IFLA_LINKINFO, stringAttr(unix.IFLA_INFO_KIND, kind), nested(unix.IFLA_INFO_DATA, options...))
}

func (ns *Namespace) addLink(kind string, link []part, options ...part) error {
	err := ns.change(unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL, append(link, linkInfo(kind, options...))...)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("%w; load the kernel module %q", err, kind)
	}
	return err
}

func randomMAC() net.HardwareAddr {
	const locallyAdministered = 0x02
	bits := rand.Uint64()
	return net.HardwareAddr{locallyAdministered, byte(bits), byte(bits >> 8), byte(bits >> 16), byte(bits >> 24), byte(bits >> 32)}
}
