// Package migrate reads Weave Net and flannel on a node, adopts their pods, and removes the rest of them.
package migrate

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"weave-cni/internal/node"
	"weave-cni/internal/weavenet"
	"weave-cni/netutil"
)

func findWeaveNet(host *node.Node) (weavenet.Leftovers, error) {
	links, linksErr := host.Links()
	tables, tablesErr := netutil.Tables()
	if err := errors.Join(linksErr, tablesErr); err != nil {
		return weavenet.Leftovers{}, fmt.Errorf("look for what Weave Net left: %w", err)
	}
	return weavenet.Find(links, tables, weavenet.Databases()), nil
}

// WeaveNetEncrypted reports whether Weave Net has left its IPsec on the node, as it does if it had a password and the fast datapath.
func WeaveNetEncrypted(host *node.Node) (bool, error) {
	if _, err := host.Link(node.UnicastTunnel); err == nil { // an agent of ours has removed it all, so spare the slow search
		return false, nil
	}
	return hasIPsec(host)
}

func hasIPsec(host *node.Node) (bool, error) {
	left, err := findWeaveNet(host)
	policies, _ := netlink.XfrmPolicyList(netlink.FAMILY_V4) // a kernel without IPsec has none
	return left.HasIPsecRules() || slices.ContainsFunc(policies, left.OwnsPolicy), err
}

// RemoveWeaveNet keeps the bridge and the pods' links, and is idempotent.
// It fails if a link stays, or a rule that may block us; other failures are only logged.
func RemoveWeaveNet(host *node.Node) error {
	left, err := findWeaveNet(host)
	if !left.Found() {
		return err
	}
	if err := checkRemovable(left); err != nil {
		return fmt.Errorf("%w, or reboot it", err)
	}
	if err := remove(host, left); err != nil {
		return fmt.Errorf("remove what Weave Net left (a reboot also removes it): %w", err)
	}
	return nil
}

func checkRemovable(left weavenet.Leftovers) error {
	if i := slices.IndexFunc(left.Tables, weavenet.Table.Blocks); i >= 0 {
		return fmt.Errorf("cannot remove Weave Net's rules in %s: install iptables-legacy on the host", left.Tables[i])
	}
	return nil
}

// remove takes the evidence last, so that the next agent can finish if this one is killed.
func remove(host *node.Node, left weavenet.Leftovers) error {
	// The datapath goes before the rules and policies that encrypt its packets, and the rules before the sets that they refer to.
	if err := removeLinks(host, left.Links); err != nil {
		return err
	}
	var tables []weavenet.Table
	for _, table := range left.Tables {
		if table.OutOfReach() {
			logRemoval("rules in "+table.String(), errors.New("the host has no iptables-legacy; they drop nothing, and go at a reboot"))
			continue
		}
		tables = append(tables, table)
		if err := table.In.Edit(table.EmptyCommands()); err != nil {
			return err
		}
	}
	removeSets(left)
	removeEncryption(left)

	for _, table := range tables {
		if err := table.In.Edit(table.DeleteCommands()); err != nil {
			return err
		}
		logRemoval("rules in "+table.String(), nil)
	}
	if err := removeLinks(host, left.Veth); err != nil {
		return err
	}
	for _, path := range left.Files {
		logRemoval("file "+path, os.Remove(path))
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

func removeLinks(host *node.Node, links []netutil.Link) error {
	for _, link := range links {
		deleteLink := host.DeleteLink
		if link.Kind == "openvswitch" {
			deleteLink = deleteDatapath
		}
		if err := deleteLink(link); err != nil {
			return fmt.Errorf("the link %s: %w", link.Name, err)
		}
		logRemoval("link "+link.Name, nil)
	}
	return nil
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

func removeSets(left weavenet.Leftovers) {
	sets, _ := netlink.IpsetListAll() // a kernel without ipsets has none
	sets = slices.DeleteFunc(sets, func(set netlink.IPSetResult) bool { return !left.OwnsSet(set.SetName) })
	for _, set := range sets { // a set that is in a list:set cannot be destroyed
		_ = netlink.IpsetFlush(set.SetName)
	}
	for _, set := range sets {
		logRemoval("ipset "+set.SetName, netlink.IpsetDestroy(set.SetName))
	}
}

// removeEncryption leaves the IPsec states: nothing marks them as Weave Net's, and without a policy they do nothing.
func removeEncryption(left weavenet.Leftovers) {
	policies, _ := netlink.XfrmPolicyList(netlink.FAMILY_V4) // a kernel without IPsec has none
	for _, policy := range policies {
		if left.OwnsPolicy(policy) {
			logRemoval("IPsec policy to "+policy.Dst.String(), netlink.XfrmPolicyDel(&policy))
		}
	}
}
