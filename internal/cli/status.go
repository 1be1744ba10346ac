package cli

import (
	"cmp"
	"flag"
	"fmt"

	"weave-cni/internal/api"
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
	Cluster       *api.Report           `json:"cluster,omitempty"` // if the agent is running
}

func statusCommand() command {
	return command{"status", "Show the version, the range and how full it is, the bridge and the MTU", "[peers|connections|ipam]", `
On a cluster's node it shows the agent's state too. The three topics are the agent's alone:
the other nodes, what probes through the tunnel say of each, and who has how much of the range.

Examples:
  weave status
  weave status connections
  weave status --json | jq '.ranges[0].free'
`, func(*flag.FlagSet) func(*invocation) error {
		return func(in *invocation) error {
			if len(in.operands) > 0 {
				return in.topic(in.operands[0])
			}
			return in.withInventory(in.status)
		}
	}}
}

func (in *invocation) topic(name string) error {
	if _, known := (api.Report{}).Topic(name); !known {
		return usageError{fmt.Errorf("status has no topic %q, only peers, connections and ipam", name)}
	}
	agent, err := api.Fetch()
	if err != nil {
		return err
	} else if in.json {
		return in.printJSON(agent)
	}
	lines, _ := agent.Topic(name)
	in.sayAll(lines)
	return nil
}

func takeStatus(inv *inventory.Inventory) (s status, err error) {
	n := inv.Network
	s = status{Version: version.Version, IPAM: cmp.Or(n.Delegate, plugin.IPAMName), Ranges: []inventory.PoolUsage{}, Bridge: n.Bridge, MTU: n.MTU}
	s.Installed = install.InstalledVersion(inv.Bin)
	if agent, err := api.Fetch(); err == nil {
		s.Cluster = &agent
	}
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
	if s.Cluster != nil {
		lines, _ := s.Cluster.Topic("")
		in.sayAll(append(lines, ""))
		line("Service", "plugin")
	} else {
		line("Version", s.Version)
	}
	line("Installed", cmp.Or(s.Installed, "no"))
	line("Configuration", cmp.Or(s.Configuration, "none that works in "+in.Conf+"; run weave doctor"))
	line("IPAM", s.IPAM)
	line("Bridge", s.Bridge+" ("+s.BridgeState+")")
	if s.Cluster != nil {
		return nil
	}
	line("MTU", s.MTU)
	for _, r := range s.Ranges {
		line("Range", r.Range)
		line("Addresses", fmt.Sprintf("%d used, %d free", r.Used, r.Free))
	}
	if inv.Settings.Cluster {
		line("Agent", "not running; run weave doctor")
	}
	return nil
}
