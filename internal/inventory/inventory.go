// Package inventory finds out what a node has: its runtimes, its networks and their attachments.
package inventory

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
	"weave-cni/internal/node/settings"
	"weave-cni/ipam"
	"weave-cni/plugin"
)

const rangeVariable = "IPALLOC_RANGE"

// An Inventory is a snapshot of a node.
type Inventory struct {
	cniconf.Dirs
	Node     *node.Node
	Runtimes []Runtime
	Configs  []cniconf.Config
	// Ours is the first configuration that uses weave-net, or nil.
	Ours *cniconf.Config
	// Network is Ours as the plugin reads it, or the defaults if Ours is nil. It is incomplete if NetworkErr is set.
	Network    plugin.Network
	NetworkErr error
	// RangeVariable is IPALLOC_RANGE as the plugin would see it: the runtime's, if one is running.
	RangeVariable string
	Settings      settings.Settings
	Grant         grant.Grant
}

// Take makes an inventory of the node, and changes nothing.
func Take(n *node.Node, dirs cniconf.Dirs) (inv *Inventory, err error) {
	inv = &Inventory{Dirs: dirs, Node: n, Runtimes: FindRuntimes(n.ID()), RangeVariable: os.Getenv(rangeVariable)}
	if len(inv.Runtimes) > 0 {
		inv.RangeVariable = inv.Runtimes[0].getenv(rangeVariable)
	}
	if inv.Configs, err = cniconf.Load(dirs.Conf); err != nil {
		return nil, err
	}
	var request []byte
	inv.Ours, request = cniconf.FirstWith(inv.Configs, plugin.NetName)
	// Errors in the settings and the grant file are ignored here, since Describe reports them.
	inv.Settings, _ = settings.Load(settings.Path)
	if inv.Settings.Cluster {
		inv.Grant, _ = grant.Load()
	}
	inv.Network, inv.NetworkErr = inv.Describe(request)
	return inv, nil
}

// Describe reads a request as the plugin would on this node.
func (inv *Inventory) Describe(request []byte) (plugin.Network, error) {
	return plugin.Describe(request, inv.Bin, func(key string) string {
		if key == rangeVariable {
			return inv.RangeVariable
		}
		return ""
	})
}

// ConfigSetsRange reports whether our configuration has a range of its own, which overrides the node's.
func (inv *Inventory) ConfigSetsRange() bool {
	return inv.Ours != nil && bytes.Contains(bytes.ToLower(inv.Ours.Data), []byte(`"subnet"`))
}

// Segment returns the bridge, gateways and rules that the network needs on the node.
func (inv *Inventory) Segment() (node.Segment, error) {
	n := inv.Network
	s := node.Segment{Network: n.Name, Bridge: n.Bridge, Hairpin: n.HairpinMode, IsGateway: n.IsGateway, Masquerade: n.IPMasq}
	s.SetPools(n.Pools, inv.Grant)
	s.BackEnd = inv.Settings.IPTables
	if n.Delegate == "" {
		return s, nil
	}
	// With another IPAM plugin the subnets are not in our configuration, so take the gateways from a pod's host veth.
	veths, err := inv.Node.HostVeths()
	if i := slices.IndexFunc(veths, func(v node.HostVeth) bool { return v.Label.Network == n.Name }); i >= 0 {
		s.Gateways = veths[i].Label.Gateways
	}
	return s, err
}

// DataDirs lists the directories in which any configuration keeps our leases.
func (inv *Inventory) DataDirs() []string {
	dirs := []string{settings.DefaultDataDir, cmp.Or(inv.Network.DataDir, settings.DefaultDataDir)}
	for _, c := range inv.Configs {
		for _, p := range c.Plugins {
			allocator := p.Object("ipam").Text("type")
			if allocator == plugin.IPAMName || (allocator == "" && p.Text("type") == plugin.NetName) {
				dirs = append(dirs, cmp.Or(p.Object("ipam").Text("dataDir"), settings.DefaultDataDir))
			}
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// WithStore opens the lease store in dataDir, calls use, and closes the store.
func (inv *Inventory) WithStore(dataDir string, use func(*ipam.Store) error) error {
	store, err := inv.Node.OpenStore(dataDir, "")
	if err != nil {
		return err
	}
	if err := errors.Join(use(store), store.Close()); err != nil {
		return fmt.Errorf("leases in %s: %w", dataDir, err)
	}
	return nil
}

// A PoolUsage counts the addresses of one of the network's pools.
type PoolUsage struct {
	Range string `json:"range"`
	Used  uint64 `json:"used"`
	Free  uint64 `json:"free"`
}

// Usage counts the addresses of each of the network's pools; on a cluster's node, those in its blocks.
func (inv *Inventory) Usage() ([]PoolUsage, error) {
	pools := []PoolUsage{}
	for _, pool := range inv.Network.Pools {
		err := inv.WithStore(inv.Network.DataDir, func(store *ipam.Store) error {
			usage, err := store.Usage(pool)
			name := pool.String()
			if share, shared := inv.Grant.Find(pool[0].First); shared {
				name = share.Range().String()
			}
			pools = append(pools, PoolUsage{name, usage.Used, usage.Size - usage.Used})
			return err
		})
		if err != nil {
			return pools, err
		}
	}
	return pools, nil
}
