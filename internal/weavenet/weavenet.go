// Package weavenet recognises what Weave Net leaves on a host, for the agent to remove and the doctor to report.
//
// A name alone proves nothing: any program may call a link "datapath". An object counts as Weave Net's only if it has
// the shape that Weave Net gives it, and the host has something that nothing else makes: see [Leftovers.Found].
package weavenet

import (
	"os"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"weave-cni/netutil"
)

// Leftovers are Weave Net's links, rules and files on a host.
type Leftovers struct {
	// Links are in the order in which to delete them. An Open vSwitch datapath takes its tunnel with it.
	Links []netutil.Link

	// These are the evidence that Weave Net has run on the host.
	Tables []Table
	Veth   []netutil.Link // vethwe-bridge, if it is there
	Files  []string
}

// Found reports whether Weave Net has run on the host.
func (l Leftovers) Found() bool { return len(l.Tables)+len(l.Veth)+len(l.Files) > 0 }

// HasIPsecRules reports whether it has made the chains that it needs only with a password.
func (l Leftovers) HasIPsecRules() bool {
	return slices.ContainsFunc(l.Tables, func(t Table) bool { return slices.Contains(t.Chains, "WEAVE-IPSEC-IN") })
}

// Databases returns those of Weave Net's files that the host has.
func Databases() []string {
	return slices.DeleteFunc([]string{"/var/lib/weave/weave-netdata.db", "/var/lib/weave/weavedata.db"}, func(path string) bool {
		_, err := os.Lstat(path)
		return err != nil
	})
}

// Find picks Weave Net's from a host's links and tables. It takes the result of [Databases].
func Find(links []netutil.Link, tables []netutil.Table, databases []string) Leftovers {
	l := Leftovers{Veth: named(links, "vethwe-bridge", "veth"), Files: databases}
	for _, table := range tables {
		if found := findInTable(table); len(found.Chains) > 0 {
			l.Tables = append(l.Tables, found)
		}
	}
	if l.Found() {
		l.Links = append(datapath(links), named(links, "vethwedu", "dummy")...)
	}
	return l
}

func named(links []netutil.Link, name, kind string) []netutil.Link {
	return slices.DeleteFunc(slices.Clone(links), func(l netutil.Link) bool { return l.Name != name || l.Kind != kind })
}

// datapath returns the link of that name if it has one of Weave Net's ports, after the tunnel that must be deleted apart.
func datapath(links []netutil.Link) []netutil.Link {
	i := slices.IndexFunc(links, func(l netutil.Link) bool { return l.Name == "datapath" })
	if i < 0 {
		return nil
	}
	ports := slices.DeleteFunc(slices.Clone(links), func(l netutil.Link) bool { return l.Master != links[i].Index })
	veth, tunnel := named(ports, "vethwe-datapath", "veth"), named(ports, "vxlan-6784", "vxlan")
	switch {
	case links[i].Kind == "openvswitch" && len(veth)+len(tunnel) > 0:
		return []netutil.Link{links[i]}
	case links[i].Kind == "bridge" && len(veth) > 0:
		return append(tunnel, links[i])
	}
	return nil
}

// setName has the policy controller's sets first: each is named by a SHA-1 in base 85, without leading zeros.
const setName = `^(weave-[\w(){}[\]+=$%^!*|/?.;:@#~]{22,25}|weave-local-pods|weaver-no-masq-local)$`

// OwnsSet reports whether an ipset is Weave Net's.
func (l Leftovers) OwnsSet(name string) bool {
	return l.Found() && regexp.MustCompile(setName).MatchString(name)
}

// OwnsPolicy reports whether an IPsec policy is Weave Net's: one for marked UDP from this host to another, in transport mode.
func (l Leftovers) OwnsPolicy(p netlink.XfrmPolicy) bool {
	const mark = 0x20000
	if !l.Found() || p.Mark == nil || *p.Mark != (netlink.XfrmMark{Value: mark, Mask: mark}) || len(p.Tmpls) != 1 {
		return false
	}
	t := p.Tmpls[0]
	return p.Dir == netlink.XFRM_DIR_OUT && p.Proto == unix.IPPROTO_UDP && p.SrcPort == 0 && p.DstPort == 0 &&
		t.Proto == netlink.XFRM_PROTO_ESP && t.Mode == netlink.XFRM_MODE_TRANSPORT &&
		p.Src.String() == t.Src.String()+"/32" && p.Dst.String() == t.Dst.String()+"/32"
}
