//go:build e2e

package cluster

import (
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

// From linux/openvswitch.h.
const (
	ovsNew                                                        = 1
	ovsDatapathName, ovsDatapathUpcall                            = 1, 2
	ovsPortType, ovsPortName, ovsPortOptions, ovsPortUpcall       = 2, 3, 4, 5
	ovsPortTypeLink, ovsPortTypeVXLAN, ovsTunnelDestinationOption = 1, 4, 1
)

func TestAgentTakesOverFromWeaveNetWithAStandInForOpenVSwitch(t *testing.T) {
	checkTakeover(t, addStandInDatapath)
}

func TestAgentTakesOverFromWeaveNetInAGuest(t *testing.T) {
	harness.InGuest(t, func(t *testing.T) { checkTakeover(t, addRealDatapath) })
}

// addStandInDatapath makes a bridge and a plain tunnel with the real ones' names, which any kernel can.
func addStandInDatapath(n *harness.Node) {
	n.Sh(`ip link add datapath type bridge; ip link set vethwe-datapath master datapath
		ip link add vxlan-6784 master datapath up type vxlan external dstport 6784`)
}

// addRealDatapath makes Weave Net's Open vSwitch datapath, whose tunnel holds UDP 6784.
func addRealDatapath(n *harness.Node) {
	n.Enter()
	datapaths, err := netlink.GenlFamilyGet("ovs_datapath")
	n.Must(err)
	ports, err := netlink.GenlFamilyGet("ovs_vport")
	n.Must(err)
	createInOVS(n, datapaths, 0, nl.NewRtAttr(ovsDatapathName, nl.ZeroTerminated("datapath")),
		nl.NewRtAttr(ovsDatapathUpcall, nl.Uint32Attr(0)))

	tunnel := nl.NewRtAttr(ovsPortOptions|unix.NLA_F_NESTED, nil)
	tunnel.AddRtAttr(ovsTunnelDestinationOption, nl.Uint16Attr(6784))
	addPort := func(name string, kind uint32, options ...*nl.RtAttr) {
		createInOVS(n, ports, n.Link("datapath").Index, append(options, nl.NewRtAttr(ovsPortType, nl.Uint32Attr(kind)),
			nl.NewRtAttr(ovsPortName, nl.ZeroTerminated(name)), nl.NewRtAttr(ovsPortUpcall, nl.Uint32Attr(0)))...)
	}
	addPort("vethwe-datapath", ovsPortTypeLink)
	addPort("vxlan-6784", ovsPortTypeVXLAN, tunnel)
}

func createInOVS(n *harness.Node, family *netlink.GenlFamily, datapath int, attributes ...*nl.RtAttr) {
	n.T.Helper()
	request := nl.NewNetlinkRequest(int(family.ID), unix.NLM_F_ACK)
	request.AddRawData(append([]byte{ovsNew, byte(family.Version), 0, 0}, nl.Uint32Attr(uint32(datapath))...))
	for _, attribute := range attributes {
		request.AddRawData(attribute.Serialize())
	}
	_, err := request.Execute(unix.NETLINK_GENERIC, 0)
	n.Must(err)
}
