package migrate

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/flannel"
	"weave-cni/internal/hostexec"
	"weave-cni/internal/node"
	"weave-cni/internal/node/settings"
	"weave-cni/netutil"
)

// keptSubnetFile stands in for flannel's from when that is removed until the move is done.
const keptSubnetFile = settings.DefaultDataDir + "/flannel-subnet.env"

func findFlannel(host *node.Node) (move.Host, netip.Prefix) {
	text, err := os.ReadFile(hostexec.Dir() + flannel.SubnetFile)
	if err != nil {
		text, _ = os.ReadFile(keptSubnetFile) // with neither, flannel is not up
	}
	old, whole := parseSubnetFile(string(text))
	// With VXLAN the node sends from the subnet's first address. Under host-gw it has no such address.
	if first := old.Subnet.Addr(); first.IsValid() && host.HasAddress(first) {
		old.Gateways = slices.Insert(old.Gateways, 0, cluster.HostPrefix(first))
	}
	return old, whole
}

func parseSubnetFile(text string) (old move.Host, whole netip.Prefix) {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[key] = value
	}
	gateway, _ := netip.ParsePrefix(values["FLANNEL_SUBNET"])
	whole, _ = netip.ParsePrefix(values["FLANNEL_NETWORK"])
	if !gateway.IsValid() || !whole.Contains(gateway.Addr()) {
		return old, netip.Prefix{}
	}
	old = move.Host{Gateways: []netip.Prefix{gateway}, Subnet: gateway.Masked()}
	old.MTU, _ = strconv.Atoi(values["FLANNEL_MTU"])
	return old, whole.Masked()
}

// EnsureFlannelGateway does what flannel's first ADD would, on a host-gw node that has had none.
// The node is about to connect from that address, and those connections must outlive a rollback.
func EnsureFlannelGateway(host *node.Node, old move.Host) error {
	if len(old.Gateways) != 1 || !old.Subnet.IsValid() {
		return nil
	}
	bridge, err := host.FindBridge(FlannelBridge)
	if err != nil || bridge.Index != 0 {
		return err
	}
	made := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: FlannelBridge, MTU: old.MTU, TxQLen: -1, Flags: net.FlagUp}}
	if err = netlink.LinkAdd(made); err == nil {
		err = host.AddAddress(netutil.Link{Index: made.Index, Name: FlannelBridge}, old.Gateways[0], true)
	}
	return err
}

// StopFlannel makes its ADD fail, which needs no daemon but only the file.
func StopFlannel() error {
	text, err := os.ReadFile(hostexec.Dir() + flannel.SubnetFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		err = os.WriteFile(keptSubnetFile, text, 0o600)
	}
	if err == nil {
		err = os.Remove(onHost(flannel.SubnetFile))
	}
	if err != nil {
		return fmt.Errorf("stop flannel's plugin: %w", err)
	}
	return nil
}

func onHost(path string) string {
	if hostexec.Dir() == "" {
		return path
	}
	return hostexec.Writable(path)
}

// RemoveFlannel moves its pods and gateways to our bridge, and deletes the rest. It is idempotent.
func RemoveFlannel(host *node.Node, old move.Host, whole netip.Prefix) error {
	if err := takeFlannelPorts(host, old); err != nil {
		return fmt.Errorf("move flannel's pods to the bridge %s: %w", node.ClusterBridge, err)
	}
	links, linksErr := host.Links()
	routes, routesErr := host.Routes(func(r netutil.Route) bool { // those of host-gw
		return r.Table == unix.RT_TABLE_MAIN && r.Protocol != node.RouteProtocol && r.Gateway.IsValid() &&
			whole.Contains(r.Dst.Addr()) && r.Dst.Bits() == old.Subnet.Bits()
	})
	tables, tablesErr := netutil.Tables()
	err := errors.Join(linksErr, routesErr, tablesErr, deleteFlannelNFTable())
	for _, link := range flannel.Links(links) {
		err = errors.Join(err, host.DeleteLink(link))
	}
	for _, r := range routes {
		err = errors.Join(err, host.DeleteRoute(r))
	}
	for _, table := range tables {
		if commands := flannel.RemovalCommands(table); len(commands) > 0 {
			err = errors.Join(err, table.Edit(commands))
		}
	}
	if err != nil {
		return fmt.Errorf("remove what flannel left (a reboot also removes it): %w", err)
	}
	return nil
}

// takeFlannelPorts keeps its steps close together: pods on the two bridges do not reach each other.
func takeFlannelPorts(host *node.Node, old move.Host) error {
	from, fromErr := host.FindBridge(FlannelBridge)
	to, toErr := host.FindBridge(node.ClusterBridge)
	ports, portsErr := host.Ports(from)
	if err := errors.Join(fromErr, toErr, portsErr); err != nil || to.Index == 0 {
		return err
	}
	for _, gateway := range old.Gateways {
		if err := host.AddAddress(to, gateway, true); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if from.Index == 0 {
		return nil
	}
	for _, port := range ports {
		if err := host.JoinBridge(port, to, true); err != nil && !errors.Is(err, netutil.ErrNoLink) {
			return err
		}
	}
	_, err := host.DeleteAddresses(from, func(netip.Prefix) bool { return true })
	return errors.Join(err, host.Announce(to, false), host.DeleteLink(from))
}

// deleteFlannelNFTable is for its setting EnableNFTables.
func deleteFlannelNFTable() error {
	var conn nftables.Conn
	if table, err := conn.ListTableOfFamily("flannel-ipv4", nftables.TableFamilyIPv4); err == nil {
		conn.DelTable(table)
	}
	return conn.Flush()
}

// RemoveFlannelConfig comes last, since a runtime with no configuration makes its node NotReady.
func RemoveFlannelConfig() error {
	configs, err := cniconf.Load(cniconf.DefaultConfDir)
	var paths []string
	for _, c := range configs {
		if slices.Contains(c.Types(), "flannel") {
			paths = append(paths, c.Path)
		}
	}
	return errors.Join(err, removeFiles(append(paths, guardLink, keptSubnetFile)))
}
