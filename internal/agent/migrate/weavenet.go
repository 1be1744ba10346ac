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

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

const (
	database       = "/var/lib/weave/weave-netdata.db"
	encryptionMark = 0x20000
)

// RemoveWeaveNet can be repeated. What it fails to remove is an error only if it is in our way.
func RemoveWeaveNet(host *node.Node) error {
	// The rules go first, since they refer to the sets.
	if err := errors.Join(removeRules(), removeLinks(host)); err != nil {
		return fmt.Errorf("remove what Weave Net left (a reboot does it too): %w", err)
	}
	removeSets()
	removeEncryption()
	if err := os.Remove(database); !errors.Is(err, fs.ErrNotExist) {
		note("file "+database, err)
	}
	return nil
}

func note(what string, err error) {
	if err != nil {
		slog.Warn("could not remove Weave Net's "+what, "error", err)
	} else {
		slog.Info("removed Weave Net's " + what)
	}
}

func removeLinks(host *node.Node) (err error) {
	// The first takes the second's port with it. That one holds UDP 6784.
	for _, name := range []string{"datapath", "vxlan-6784", "vethwe-bridge", "vethwedu"} {
		switch link, lookupErr := host.Link(name); {
		case errors.Is(lookupErr, netutil.ErrNoLink):
		case lookupErr != nil:
			err = errors.Join(err, lookupErr)
		case link.Kind == "openvswitch":
			note("link "+name, deleteDatapath(link))
		case name != "datapath" || link.Kind == "bridge": // any other is somebody else's
			deleteErr := host.DeleteLink(link)
			note("link "+name, deleteErr)
			err = errors.Join(err, deleteErr)
		}
	}
	return err
}

func removeSets() {
	sets, _ := netlink.IpsetListAll() // a kernel without them has none
	for _, set := range sets {
		if set.SetName == "weaver-no-masq-local" || strings.HasPrefix(set.SetName, "weave-") {
			note("ipset "+set.SetName, netlink.IpsetDestroy(set.SetName))
		}
	}
}

// removeEncryption leaves the IPsec states: nothing marks them as Weave Net's, and without a policy they do nothing.
func removeEncryption() {
	policies, _ := netlink.XfrmPolicyList(netlink.FAMILY_V4) // as above
	for _, policy := range policies {
		if policy.Mark != nil && policy.Mark.Value == encryptionMark {
			note("IPsec policy to "+policy.Dst.String(), netlink.XfrmPolicyDel(&policy))
		}
	}
}
