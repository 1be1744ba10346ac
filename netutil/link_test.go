package netutil

import (
	"fmt"
	"net"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func TestLinksAreReadAsTheLibraryReadsThem(t *testing.T) {
	for name, parts := range map[string][]part{
		"loopback": {upHeader(1), stringAttr(unix.IFLA_IFNAME, "lo"), nl.NewRtAttr(unix.IFLA_ADDRESS, make([]byte, 6))},
		"bridge":   append(newLink("br", net.HardwareAddr{6, 0, 0, 0, 0, 0}, 1400), linkInfo("bridge")),
		"tunnel":   append(newLink("vx", randomMAC(), 1376), linkInfo("vxlan", uint32Attr(unix.IFLA_VXLAN_ID, 7))),
		"veth": append(newLink("veth1", randomMAC(), 65535), linkInfo("veth"), stringAttr(unix.IFLA_IFALIAS, "a label"),
			uint32Attr(unix.IFLA_MASTER, 3), uint32Attr(unix.IFLA_LINK, 2), uint32Attr(unix.IFLA_LINK_NETNSID, -1),
			nested(unix.IFLA_PROP_LIST|unix.NLA_F_NESTED, stringAttr(unix.IFLA_ALT_IFNAME, "a"), stringAttr(unix.IFLA_ALT_IFNAME, "bcde"))),
	} {
		payload := serialize(parts)
		link, err := parseLink(payload)
		theirs, theirErr := netlink.LinkDeserialize(nil, payload)
		if err != nil || theirErr != nil {
			t.Fatal(name, err, theirErr)
		}
		a := theirs.Attrs()
		got := fmt.Sprintln(link.Index, link.Name, link.Kind, link.Alias, link.AltNames, link.MAC, link.MTU, link.Master, link.Peer)
		want := fmt.Sprintln(a.Index, a.Name, theirs.Type(), a.Alias, a.AltNames, a.HardwareAddr, a.MTU, a.MasterIndex, a.ParentIndex)
		if got != want || link.VXLAN != parseVXLAN(theirs) || link.Up != (a.Flags&net.FlagUp != 0) {
			t.Errorf("%s: got %+v, want %s", name, link, want)
		}
		if link.peerElsewhere != (name == "veth") || (link.peerElsewhere && link.peerNamespace != -1) {
			t.Errorf("%s: the peer's namespace is misread in %+v", name, link)
		}
	}
}

func serialize(parts []part) (payload []byte) {
	for _, part := range parts {
		payload = append(payload, part.Serialize()...)
	}
	return payload
}
