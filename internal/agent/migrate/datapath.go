package migrate

import (
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"weave-cni/netutil"
)

// deleteDatapath goes through Open vSwitch's own netlink family, since the kernel refuses to delete the link.
func deleteDatapath(link netutil.Link) error {
	const command, version = 2, 2 // OVS_DP_CMD_DEL and OVS_DATAPATH_VERSION
	family, err := netlink.GenlFamilyGet("ovs_datapath")
	if err != nil {
		return fmt.Errorf("look up Open vSwitch's netlink family: %w", err)
	}
	request := nl.NewNetlinkRequest(int(family.ID), unix.NLM_F_ACK)
	// struct genlmsghdr, then struct ovs_header, which names the datapath by its link's index.
	request.AddRawData(append([]byte{command, version, 0, 0}, nl.Uint32Attr(uint32(link.Index))...))
	_, err = request.Execute(unix.NETLINK_GENERIC, 0)
	return err
}
