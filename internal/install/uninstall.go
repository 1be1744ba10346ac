package install

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"weave-cni/internal/api"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostexec"
	"weave-cni/internal/hostport"
	"weave-cni/internal/inventory"
	"weave-cni/internal/node"
	"weave-cni/internal/node/admission"
	"weave-cni/internal/node/calls"
	"weave-cni/internal/node/grant"
	"weave-cni/internal/node/settings"
	"weave-cni/ipam"
	"weave-cni/netutil"
	"weave-cni/plugin"
)

type removal struct {
	*job
	inventory *inventory.Inventory
}

// Uninstall removes our files, links and rules from the node. Unless forced, it refuses while pods are attached.
func Uninstall(inv *inventory.Inventory, force bool) (Outcome, error) {
	r := removal{newJob(Options{Dirs: inv.Dirs}), inv}
	if _, err := api.Fetch(); !errors.Is(err, api.ErrNoAgent) {
		return r.Outcome, errors.New("the agent is running, and would install everything again; delete its DaemonSet first")
	}
	// With the wrong directories we would remove the bridge and rules, but leave the plugin installed.
	last, _ := loadReceipt(receiptPath)
	if err := last.checkDirs(r.Dirs); err != nil && !force {
		return r.Outcome, err
	}
	if err := r.refuseIfInUse(); err != nil && !force {
		return r.Outcome, fmt.Errorf("%w; delete them first, or use --force, and they lose their network", err)
	}
	r.bins, r.confs, r.created = distinct(append(last.binDirs(), r.Bin)...), distinct(append(last.confDirs(), r.Conf)...), last.Created
	// Remove the configuration and the plugin first, so that no ADD recreates the rest.
	return r.run(r.inEachConf(r.removeConflist), r.inEachBin(r.removeBinaries), r.removeHostPorts, r.removeOverlay, r.removeLinks,
		r.removeRules, r.removeState, r.inEachBin(r.removeCompanions), r.inEachConf(r.restoreOtherNetworks), r.warnOfDependents,
		r.removeReceiptAndDirs)
}

// RemoveNetwork removes what an agent has made on a node where it has not installed the plugin.
func RemoveNetwork(host *node.Node) (Outcome, error) {
	r := removal{newJob(Options{}), &inventory.Inventory{Node: host}}
	err := errors.Join(r.removeOverlay(), r.removeRules())
	bridge, _ := host.FindBridge(node.ClusterBridge) // then it is not ours
	if ports, portsErr := host.Ports(bridge); host.IsOwnBridge(bridge) && len(ports) == 0 && portsErr == nil {
		err = errors.Join(err, host.DeleteLink(bridge))
	}
	return r.Outcome, err
}

func (r removal) refuseIfInUse() error {
	all, err := r.inventory.Attachments()
	if err != nil {
		return fmt.Errorf("cannot tell whether pods are attached: %w", err)
	}
	live := slices.DeleteFunc(all, func(a inventory.Attachment) bool { return a.State != inventory.Attached && a.State != inventory.Lent })
	if len(live) > 0 {
		return fmt.Errorf("pods are attached (%d; weave ps lists them)", len(live))
	}
	return nil
}

func (r removal) removeBinaries() error {
	for _, name := range []string{plugin.NetName, plugin.IPAMName} {
		path := filepath.Join(r.Bin, name)
		if target, _ := os.Readlink(path); !strings.HasPrefix(target, binaryPrefix) && exists(path) {
			r.warn("kept %s, which weave install did not make", path)
		} else if err := r.remove(path); err != nil {
			return err
		}
	}
	return r.remove(append(r.binaries(""), filepath.Join(r.Bin, cniconf.WeavePortmap), filepath.Join(r.Bin, settings.MarkerName))...)
}

func (r removal) warnOfDependents() error {
	configs, err := r.allConfigs()
	for _, c := range configs {
		for _, name := range []string{plugin.NetName, plugin.IPAMName, cniconf.WeavePortmap} {
			isThere := func(dir string) bool { return exists(filepath.Join(dir, name)) }
			if slices.Contains(c.Programs(), name) && !slices.ContainsFunc(r.bins, isThere) {
				r.warn("%s names %s, which is gone, so its containers cannot start; edit or remove it", c.Path, name)
			}
		}
	}
	return err
}

// removeHostPorts does what the pods' DEL no longer can. A container that only borrowed an address keeps its network, and its ports.
func (r removal) removeHostPorts() error {
	attachments, _ := r.inventory.Attachments() // without --force, the error has stopped us already
	attachments = slices.DeleteFunc(attachments, func(a inventory.Attachment) bool { return a.State == inventory.Lent })
	if len(attachments) == 0 {
		return nil
	}
	mappings := slices.DeleteFunc(hostport.List(), func(m hostport.Mapping) bool {
		return !slices.ContainsFunc(attachments, func(a inventory.Attachment) bool {
			return slices.Contains(a.Addresses, m.To) || hostport.Container{Network: a.Network, ID: a.Container}.Owns(m)
		})
	})
	if err := hostport.Remove(mappings); err != nil {
		r.warn("kept rules for host ports: %v", err)
		return nil
	}
	for _, m := range mappings {
		r.record(fmt.Sprintf("removed the host port %s of %s", m, m.To))
	}
	return nil
}

// removeOverlay deletes the tunnels before the nftables table that filters their UDP port.
func (r removal) removeOverlay() error {
	host := r.inventory.Node
	for _, name := range node.Tunnels() {
		if link, err := host.Link(name); err == nil && slices.Contains([]string{"vxlan", "wireguard", "tuntap"}, link.Kind) {
			if err := host.DeleteLink(link); err != nil {
				return err
			}
			r.record("removed link " + name)
		}
	}
	routes, err := host.Routes(func(route netutil.Route) bool { return route.Protocol == node.RouteProtocol })
	for _, route := range routes {
		err = errors.Join(err, host.DeleteRoute(route))
		if route.Gateway.IsValid() { // with the tunnels gone, it is a direct route, and its next hop is an entry of ours
			err = errors.Join(err, host.DeleteNeighbour(netutil.Neighbour{Link: route.Link, Addr: route.Gateway}))
		}
	}
	for _, name := range node.Tables() {
		found, deleteErr := netutil.DeleteNFTables(name)
		err = errors.Join(err, deleteErr)
		if found && deleteErr == nil {
			r.record("removed the nftables table " + name)
		}
	}
	err = errors.Join(err, node.SetMoveRules(), host.BorrowSysctls(nil))
	return errors.Join(err, r.remove(grant.Path, api.Socket, admission.Path, calls.Path, node.EncryptionFile))
}

func (r removal) removeLinks() error {
	host := r.inventory.Node
	links, err := host.Links()
	if err != nil {
		return err
	}
	veths := node.HostVethsAmong(links)
	var ours []netutil.Link
	for _, veth := range veths {
		ours = append(ours, veth.Link)
	}
	for _, bridge := range links {
		hasForeignPort := slices.ContainsFunc(links, func(l netutil.Link) bool {
			return l.Master == bridge.Index && !slices.ContainsFunc(veths, func(v node.HostVeth) bool { return v.Index == l.Index })
		})
		if host.IsOwnBridge(bridge) && !hasForeignPort {
			ours = append(ours, bridge)
		} else if host.IsOwnBridge(bridge) || bridge.Name == r.inventory.Network.Bridge {
			r.warn("kept the bridge %s and its addresses, since something else made it or uses it", bridge.Name)
		}
	}
	for _, link := range ours {
		if err := host.DeleteLink(link); err != nil {
			return err
		}
		r.record("removed link " + link.Name)
	}
	return nil
}

func (r removal) removeRules() error {
	tables, err := netutil.Tables()
	for _, table := range tables {
		for _, chain := range node.ChainsIn(table) {
			if err := chain.Remove(); err != nil {
				return err
			}
			r.record("removed " + chain.String())
		}
	}
	return err
}

func (r removal) removeState() error {
	for _, dir := range r.inventory.DataDirs() {
		if !exists(dir) {
			continue
		}
		if err := r.inventory.WithStore(dir, (*ipam.Store).Destroy); err != nil {
			r.warn("kept the leases: %v", err)
		} else {
			r.record("removed the leases in " + dir)
		}
	}
	return r.remove(settings.Path)
}

// removeReceiptAndDirs removes only empty directories: Weave Net uses that of the settings too.
// A configuration directory stays, since containerd watches it.
func (r removal) removeReceiptAndDirs() error {
	for _, dir := range slices.Backward(slices.Sorted(slices.Values(r.created))) {
		_ = unix.Rmdir(dir)
	}
	err := r.remove(receiptPath)
	for _, dir := range []string{filepath.Dir(settings.Path), settings.DefaultDataDir} {
		if hostexec.Dir() != "" { // in a pod these are mount points
			dir = hostexec.Writable(dir)
		}
		_ = unix.Rmdir(dir)
	}
	return err
}
