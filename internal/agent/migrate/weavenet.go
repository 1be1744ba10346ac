// Package migrate removes what Weave Net leaves on a node when its pod stops. It keeps the
// bridge and the pods' links, so those pods go on reaching each other until they are restarted.
package migrate

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

const (
	database       = "/var/lib/weave/weave-netdata.db"
	encryptionMark = 0x20000
)

// RemoveWeaveNet is idempotent. It fails if a rule or a link stays, since those block us; other failures are only logged.
func RemoveWeaveNet(host *node.Node) error {
	// The rules go first, since they refer to the sets.
	if err := errors.Join(removeRules(), removeLinks(host)); err != nil {
		return fmt.Errorf("remove what Weave Net left (a reboot also removes it): %w", err)
	}
	removeSets()
	removeEncryption()
	if err := os.Remove(database); !errors.Is(err, fs.ErrNotExist) {
		logRemoval("file "+database, err)
	}
	return nil
}

func logRemoval(what string, err error) {
	if err != nil {
		slog.Warn("could not remove Weave Net's "+what, "error", err)
	} else {
		slog.Info("removed Weave Net's " + what)
	}
}

func removeLinks(host *node.Node) (err error) {
	// Deleting the datapath also deletes its port vxlan-6784, which holds UDP 6784.
	for _, name := range []string{"datapath", "vxlan-6784", "vethwe-bridge", "vethwedu"} {
		switch link, lookupErr := host.Link(name); {
		case errors.Is(lookupErr, netutil.ErrNoLink):
		case lookupErr != nil:
			err = errors.Join(err, lookupErr)
		case link.Kind == "openvswitch":
			logRemoval("link "+name, deleteDatapath(link))
		case name != "datapath" || link.Kind == "bridge": // a "datapath" of any other kind is another program's
			deleteErr := host.DeleteLink(link)
			logRemoval("link "+name, deleteErr)
			err = errors.Join(err, deleteErr)
		}
	}
	return err
}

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

func removeSets() {
	sets, _ := netlink.IpsetListAll() // a kernel without ipsets has none
	for _, set := range sets {
		if set.SetName == "weaver-no-masq-local" || strings.HasPrefix(set.SetName, "weave-") {
			logRemoval("ipset "+set.SetName, netlink.IpsetDestroy(set.SetName))
		}
	}
}

// removeEncryption leaves the IPsec states: nothing marks them as Weave Net's, and without a policy they do nothing.
func removeEncryption() {
	policies, _ := netlink.XfrmPolicyList(netlink.FAMILY_V4) // a kernel without IPsec has none
	for _, policy := range policies {
		if policy.Mark != nil && policy.Mark.Value == encryptionMark {
			logRemoval("IPsec policy to "+policy.Dst.String(), netlink.XfrmPolicyDel(&policy))
		}
	}
}
