package weavenet

import (
	"net"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"weave-cni/netutil"
)

var ran = Leftovers{Files: []string{"weave-netdata.db"}}

func TestOnlyWeaveNetsRulesAreRemoved(t *testing.T) {
	const operators = "-A FORWARD -i weave ! -o weave -j ACCEPT"
	for lines, want := range map[string]string{
		operators + "|-A FORWARD -o weave -j DROP": "", // with none of Weave Net's chains, an operator wrote them
		"-N WEAVE|-A FORWARD -j WEAVE":             "", // Weave Net's is in the nat table
		"-N WEAVE-NPC|-N WEAVE-FWD-0123|-A FORWARD -j WEAVE-FWD-0123|-A FORWARD -o weave -j WEAVE-NPC|-A INPUT -p tcp -j DROP|" +
			"-A WEAVE-NPC -j ACCEPT|" + operators: "-D FORWARD -o weave -j WEAVE-NPC|-D" + operators[2:] + "|-F WEAVE-NPC|-X WEAVE-NPC",
	} {
		found := findInTable(netutil.Table{Name: "filter", Lines: strings.Split(lines, "|")})
		if got := strings.Join(append(found.EmptyCommands(), found.DeleteCommands()...), "|"); got != want {
			t.Errorf("%s: got %q", lines, got)
		}
	}
}

func TestADatapathIsKnownByItsPorts(t *testing.T) {
	type links = []netutil.Link
	ovs, bridge := netutil.Link{Index: 1, Name: "datapath", Kind: "openvswitch"}, netutil.Link{Index: 1, Name: "datapath", Kind: "bridge"}
	veth := netutil.Link{Name: "vethwe-datapath", Kind: "veth", Master: 1}
	tunnel := netutil.Link{Name: "vxlan-6784", Kind: "vxlan", Master: 1}
	for name, c := range map[string]struct {
		links     links
		databases []string
		want      string
	}{
		"whole":                   {links{ovs, veth, tunnel}, ran.Files, "datapath"},
		"without its veth":        {links{ovs, tunnel}, ran.Files, "datapath"},
		"a bridge in its place":   {links{bridge, veth, tunnel}, ran.Files, "vxlan-6784 datapath"},
		"another's datapath":      {links{ovs, {Name: "vxlan-6784", Kind: "vxlan"}}, ran.Files, ""},
		"another's bridge":        {links{bridge, tunnel}, ran.Files, ""},
		"no other sign of it":     {links{ovs, tunnel, {Name: "vethwedu", Kind: "dummy"}}, nil, ""},
		"its veth is such a sign": {links{ovs, veth, {Name: "vethwe-bridge", Kind: "veth"}}, nil, "datapath"},
	} {
		var got []string
		for _, link := range Find(c.links, nil, c.databases).Links {
			got = append(got, link.Name)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestASetIsKnownByTheShapeOfItsName(t *testing.T) {
	for name, want := range map[string]bool{
		"weave-;rGqyMIl1HN^cfDki~Z$3]6!N": true, "weave-s_+ChJId4Uy_$}G;WdH|~TK)": true, "weaver-no-masq-local": true,
		"weave-local-pods": true, "weave-admins": false, "weave-nodes-that-may-join-the-x": false,
	} {
		if ran.OwnsSet(name) != want || (Leftovers{}).OwnsSet(name) {
			t.Errorf("%s: want %t, and false where Weave Net never ran", name, want)
		}
	}
}

func TestAPolicyIsKnownByAllOfItsShape(t *testing.T) {
	policy := func() netlink.XfrmPolicy {
		src, dst := net.IP{192, 0, 2, 1}, net.IP{192, 0, 2, 2}
		return netlink.XfrmPolicy{
			Src: netlink.NewIPNet(src), Dst: netlink.NewIPNet(dst), Proto: 17, Dir: netlink.XFRM_DIR_OUT,
			Mark:  &netlink.XfrmMark{Value: 0x20000, Mask: 0x20000},
			Tmpls: []netlink.XfrmPolicyTmpl{{Src: src, Dst: dst, Proto: netlink.XFRM_PROTO_ESP, Mode: netlink.XFRM_MODE_TRANSPORT}},
		}
	}
	if !ran.OwnsPolicy(policy()) || (Leftovers{}).OwnsPolicy(policy()) {
		t.Error("want it to be Weave Net's only where that has run")
	}
	for name, change := range map[string]func(*netlink.XfrmPolicy){
		"no mark":      func(p *netlink.XfrmPolicy) { p.Mark = nil },
		"another mask": func(p *netlink.XfrmPolicy) { p.Mark.Mask = 0xffffffff },
		"any protocol": func(p *netlink.XfrmPolicy) { p.Proto = 0 },
		"one port":     func(p *netlink.XfrmPolicy) { p.DstPort = 1701 },
		"inbound":      func(p *netlink.XfrmPolicy) { p.Dir = netlink.XFRM_DIR_IN },
		"a subnet":     func(p *netlink.XfrmPolicy) { p.Dst.Mask = net.CIDRMask(24, 32) },
		"a tunnel":     func(p *netlink.XfrmPolicy) { p.Tmpls[0].Mode = netlink.XFRM_MODE_TUNNEL },
		"no template":  func(p *netlink.XfrmPolicy) { p.Tmpls = nil },
	} {
		p := policy()
		change(&p)
		if ran.OwnsPolicy(p) {
			t.Errorf("%s: taken for Weave Net's", name)
		}
	}
}
