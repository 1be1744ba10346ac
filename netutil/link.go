package netutil

import (
	"bytes"
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ErrNoLink is returned, wrapped, for a link that does not exist.
var ErrNoLink error = unix.ENODEV

// A Link is a network interface as the kernel reported it.
type Link struct {
	Index    int
	Name     string
	Kind     string // "bridge", "veth", ...
	Alias    string
	AltNames []string
	MAC      net.HardwareAddr
	MTU      int
	Master   int   // the index of its bridge, or 0
	Peer     int   // the index of a veth's other end, in that end's namespace
	Up       bool  // administratively up
	Running  bool  // up, and has a carrier
	VXLAN    VXLAN // set if Kind is "vxlan"

	peerElsewhere bool
	peerNamespace int
}

func linkHeader(index int) *nl.IfInfomsg {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	return header
}

func upHeader(index int) *nl.IfInfomsg {
	header := linkHeader(index)
	header.Flags, header.Change = unix.IFF_UP, unix.IFF_UP
	return header
}

func withoutStatistics() part {
	const skipStats = 1 << 3 // RTEXT_FILTER_SKIP_STATS
	return uint32Attr(unix.IFLA_EXT_MASK, skipStats)
}

// parseLink decodes only the attributes that a Link has. The library's decoder, which adds 3% to an ADD,
// is left for the kinds of link that ADD does not read.
func parseLink(payload []byte) (Link, error) {
	header, attrs := nl.DeserializeIfInfomsg(payload), payload[unix.SizeofIfInfomsg:]
	link := Link{
		Index:         int(header.Index),
		Name:          unix.ByteSliceToString(attribute(attrs, unix.IFLA_IFNAME)),
		Kind:          unix.ByteSliceToString(attribute(attrs, unix.IFLA_LINKINFO, unix.IFLA_INFO_KIND)),
		Alias:         unix.ByteSliceToString(attribute(attrs, unix.IFLA_IFALIAS)),
		MTU:           intAttribute(attrs, unix.IFLA_MTU),
		Master:        intAttribute(attrs, unix.IFLA_MASTER),
		Peer:          intAttribute(attrs, unix.IFLA_LINK),
		Up:            header.Flags&unix.IFF_UP != 0,
		Running:       header.Flags&unix.IFF_RUNNING != 0,
		peerElsewhere: attribute(attrs, unix.IFLA_LINK_NETNSID) != nil,
		peerNamespace: intAttribute(attrs, unix.IFLA_LINK_NETNSID),
	}
	if mac := attribute(attrs, unix.IFLA_ADDRESS); len(bytes.Trim(mac, "\x00")) > 0 {
		link.MAC = mac
	}
	for _, name := range attributes(attribute(attrs, unix.IFLA_PROP_LIST)) {
		link.AltNames = append(link.AltNames, unix.ByteSliceToString(name))
	}
	if link.Kind == "veth" || link.Kind == "bridge" {
		return link, nil
	}
	parsed, err := netlink.LinkDeserialize(nil, payload)
	if err != nil {
		return Link{}, err
	}
	link.Kind, link.VXLAN = parsed.Type(), parseVXLAN(parsed)
	return link, nil
}

func (ns *Namespace) getLink(parts ...part) (link Link, err error) {
	err = ns.query(unix.RTM_GETLINK, 0, func(payload []byte) (err error) {
		link, err = parseLink(payload)
		return err
	}, append(parts, withoutStatistics())...)
	return link, err
}

// Link returns the link with the given name or alternative name.
func (ns *Namespace) Link(name string) (Link, error) {
	kind := unix.IFLA_IFNAME
	if len(name) >= unix.IFNAMSIZ {
		kind = unix.IFLA_ALT_IFNAME
	}
	link, err := ns.getLink(linkHeader(0), stringAttr(kind, name))
	return link, wrap(err, "look up link %q", name)
}

// LinkAt returns the link with the given index.
func (ns *Namespace) LinkAt(index int) (Link, error) {
	link, err := ns.getLink(linkHeader(index))
	return link, wrap(err, "look up link %d", index)
}

// Peer returns the other end of a veth, which must be in another namespace.
func (ns *Namespace) Peer(link Link) (peer Link, err error) {
	err = ErrNoLink
	if link.peerElsewhere && link.peerNamespace >= 0 {
		peer, err = ns.getLink(linkHeader(link.Peer), uint32Attr(unix.IFLA_TARGET_NETNSID, link.peerNamespace))
	}
	return peer, wrap(err, "look up the peer of %q", link.Name)
}

// Links lists the links. The list can miss a link while others are being added or deleted,
// so only Link and LinkAt can prove that a link is gone.
func (ns *Namespace) Links() ([]Link, error) {
	links, err := retryDump(func(l Link) int { return l.Index }, func(found func(Link)) error {
		return ns.query(unix.RTM_GETLINK, unix.NLM_F_DUMP, func(payload []byte) error {
			link, err := parseLink(payload)
			found(link)
			return err
		}, linkHeader(0), withoutStatistics())
	})
	return links, wrap(err, "list links")
}

// PeerDying reports whether the namespace of a veth's other end is being
// destroyed, so that the kernel is about to remove both ends.
func (ns *Namespace) PeerDying(link Link) bool {
	if !link.peerElsewhere || link.peerNamespace < 0 {
		return link.peerElsewhere
	}
	err := ns.query(unix.RTM_GETNSID, 0, ignore, nl.NewRtGenMsg(), uint32Attr(unix.NETNSA_NSID, link.peerNamespace))
	return errors.Is(err, unix.ENOENT)
}

// DeleteLink removes a link, and succeeds if it is gone already.
func (ns *Namespace) DeleteLink(link Link) error {
	err := ns.change(unix.RTM_DELLINK, 0, linkHeader(link.Index))
	if errors.Is(err, ErrNoLink) {
		return nil
	}
	return wrap(err, "delete link %q", link.Name)
}

// SetUp brings a link up.
func (ns *Namespace) SetUp(link Link) error {
	return wrap(ns.change(unix.RTM_SETLINK, 0, upHeader(link.Index)), "bring %q up", link.Name)
}

// SetPromiscuous puts a link in promiscuous mode.
func (ns *Namespace) SetPromiscuous(link Link) error {
	header := linkHeader(link.Index)
	header.Flags, header.Change = unix.IFF_PROMISC, unix.IFF_PROMISC
	return wrap(ns.change(unix.RTM_SETLINK, 0, header), "make %q promiscuous", link.Name)
}

// SetMTU sets a link's MTU.
func (ns *Namespace) SetMTU(link Link, mtu int) error {
	return wrap(ns.setLink(link, uint32Attr(unix.IFLA_MTU, mtu)), "set the MTU of %q to %d", link.Name, mtu)
}

// SetMAC sets a link's hardware address.
func (ns *Namespace) SetMAC(link Link, mac net.HardwareAddr) error {
	return wrap(ns.setLink(link, nl.NewRtAttr(unix.IFLA_ADDRESS, mac)), "set the MAC of %q to %s", link.Name, mac)
}

// SetAlias sets a link's free-text description, of at most 255 bytes.
func (ns *Namespace) SetAlias(link Link, alias string) error {
	return wrap(ns.setLink(link, nl.NewRtAttr(unix.IFLA_IFALIAS, []byte(alias))), "label %q", link.Name)
}

// AddAltName gives a link an alternative name, which the kernel keeps unique and frees
// with the link. The error wraps [io/fs.ErrExist] if the name is taken, and
// [errors.ErrUnsupported] before Linux 5.5.
func (ns *Namespace) AddAltName(link Link, name string) error {
	err := ns.change(unix.RTM_NEWLINKPROP, unix.NLM_F_CREATE|unix.NLM_F_EXCL, linkHeader(link.Index),
		nested(unix.IFLA_PROP_LIST|unix.NLA_F_NESTED, stringAttr(unix.IFLA_ALT_IFNAME, name)))
	return wrap(err, "give %q the name %q", link.Name, name)
}

// SuppressLinkLocal keeps a link that is still down from making an IPv6
// link-local address, and from all the multicast that follows from one.
func (ns *Namespace) SuppressLinkLocal(link Link) error {
	const generateNone = 1 // IN6_ADDR_GEN_MODE_NONE
	err := ns.setLink(link, nested(unix.IFLA_AF_SPEC,
		nested(unix.AF_INET6, nl.NewRtAttr(unix.IFLA_INET6_ADDR_GEN_MODE, []byte{generateNone}))))
	if errors.Is(err, unix.EAFNOSUPPORT) { // no IPv6 on this kernel, or at this MTU
		return nil
	}
	return wrap(err, "turn off link-local addressing on %q", link.Name)
}

// Announce makes a running link send a gratuitous ARP for each IPv4 address and,
// with ipv6, a neighbour advertisement for each IPv6 one.
// It sets the link's MAC to its current value, which makes the kernel send them.
// A packet socket would work too, but closing one takes milliseconds.
func (ns *Namespace) Announce(link Link, ipv6 bool) error {
	if err := ns.AnnounceChanges(link, ipv6); err != nil {
		return err
	}
	return ns.SetMAC(link, link.MAC)
}

// AnnounceChanges makes a link do as in Announce whenever its MAC is set. It sends nothing now.
func (ns *Namespace) AnnounceChanges(link Link, ipv6 bool) error {
	const arpNotify = 22 // IPV4_DEVCONF_ARP_NOTIFY
	err := ns.setLink(link, nested(unix.IFLA_AF_SPEC, nested(unix.AF_INET, nested(unix.IFLA_INET_CONF, uint32Attr(arpNotify, 1)))))
	if err != nil || !ipv6 {
		return wrap(err, "turn on arp_notify for %q", link.Name)
	}
	return wrap(ns.SetSysctl("ipv6/conf/"+link.Name+"/ndisc_notify", "1"), "turn on ndisc_notify for %q", link.Name)
}

// LearnMAC makes a bridge forward a MAC to its port, as if a frame had just come from there. The entry ages like any other.
func (ns *Namespace) LearnMAC(port Link, mac net.HardwareAddr) error {
	header := &netlink.Ndmsg{Family: unix.AF_BRIDGE, Index: uint32(port.Index), State: unix.NUD_REACHABLE, Flags: unix.NTF_MASTER}
	err := ns.change(unix.RTM_NEWNEIGH, unix.NLM_F_CREATE|unix.NLM_F_REPLACE, header, nl.NewRtAttr(unix.NDA_LLADDR, mac))
	return wrap(err, "forward %s to %q", mac, port.Name)
}

func (ns *Namespace) setLink(link Link, attr part) error {
	return ns.change(unix.RTM_SETLINK, 0, linkHeader(link.Index), attr)
}

// wrap prefixes err, unless it is nil.
func wrap(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w; run this as root", err)
	}
	return fmt.Errorf(format+": %w", append(args, err)...)
}
