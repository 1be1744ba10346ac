package cli

import (
	"cmp"
	"flag"
	"fmt"

	"weave-cni/internal/install"
	"weave-cni/internal/inventory"
	"weave-cni/internal/version"
	"weave-cni/plugin"
)

type status struct {
	Version       string                `json:"version"`
	Installed     string                `json:"installed"`     // the plugin's version, or ""
	Configuration string                `json:"configuration"` // "" if there is none
	IPAM          string                `json:"ipam"`
	Ranges        []inventory.PoolUsage `json:"ranges"`
	Bridge        string                `json:"bridge"`
	BridgeState   string                `json:"bridgeState"` // "up", "down" or "absent"
	MTU           int                   `json:"mtu"`
}

func statusCommand() command {
	return command{"status", "Show the version, the range and how full it is, the bridge and the MTU", `
Examples:
  weave status
  weave status --json | jq '.ranges[0].free'
`, func(*flag.FlagSet) func(*invocation) error {
		return func(in *invocation) error { return in.withInventory(in.status) }
	}}
}

func takeStatus(inv *inventory.Inventory) (s status, err error) {
	n := inv.Network
	s = status{Version: version.Version, IPAM: cmp.Or(n.Delegate, plugin.IPAMName), Ranges: []inventory.PoolUsage{}, Bridge: n.Bridge, MTU: n.MTU}
	s.Installed = install.InstalledVersion(inv.Bin)
	if inv.Ours != nil {
		s.Configuration = inv.Ours.Path
	}
	if inv.NetworkErr != nil {
		return s, fmt.Errorf("%w; run weave doctor", inv.NetworkErr)
	}
	if s.Ranges, err = inv.Usage(); err != nil {
		return s, err
	}
	bridge, err := inv.Node.FindBridge(n.Bridge)
	switch {
	case bridge.Index == 0:
		s.BridgeState = "absent"
	case bridge.Up:
		s.BridgeState = "up"
	default:
		s.BridgeState = "down"
	}
	if err == nil && s.MTU == 0 {
		s.MTU, err = inv.Node.DefaultMTU(bridge)
	}
	return s, err
}

func (in *invocation) status(inv *inventory.Inventory) error {
	s, err := takeStatus(inv)
	if err != nil {
		return err
	}
	if in.json {
		return in.printJSON(s)
	}
	line := func(label string, value any) { in.say("%15s: %v", label, value) }
	line("Version", s.Version)
	line("Installed", cmp.Or(s.Installed, "no"))
	line("Configuration", cmp.Or(s.Configuration, "none that works in "+in.Conf+"; run weave doctor"))
	line("IPAM", s.IPAM)
	for _, r := range s.Ranges {
		line("Range", r.Range)
		line("Addresses", fmt.Sprintf("%d used, %d free", r.Used, r.Free))
	}
	line("Bridge", s.Bridge+" ("+s.BridgeState+")")
	line("MTU", s.MTU)
	return nil
}
