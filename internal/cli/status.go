package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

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
	agentErr      error                 // why there is no Cluster
}

func (t *tool) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status [peers|connections|ipam]",
		Short: "Show the version, the range and how full it is, the bridge and the MTU",
		Long: `On a cluster's node it shows the agent's state too. The topics need the agent: peers lists the other
nodes, connections shows whether each answers through the tunnel, and ipam shows each node's share of the range.`,
		Example:   "weave status\nweave status connections\nweave status --json | jq '.ranges[0].free'",
		ValidArgs: []string{"peers", "connections", "ipam"},
		RunE: func(cmd *cobra.Command, operands []string) error {
			if len(operands) > 0 {
				return t.printTopic(operands[0])
			}
			return t.withInventory(t.status)(cmd, operands)
		},
	}
}

func (t *tool) printTopic(name string) error {
	if _, known := (api.Report{}).Topic(name); !known {
		return usageError{fmt.Errorf("status has no topic %q, only peers, connections and ipam", name)}
	}
	agent, err := api.Fetch()
	if err != nil {
		return err
	} else if t.json {
		return t.printJSON(agent)
	}
	lines, _ := agent.Topic(name)
	printLines(t.stdout, lines...)
	return nil
}

func readStatus(inv *inventory.Inventory) (s status, err error) {
	n := inv.Network
	s = status{
		Version: version.String(), Installed: install.InstalledVersion(inv.Bin), IPAM: cmp.Or(n.Delegate, plugin.IPAMName),
		Ranges: []inventory.PoolUsage{}, Bridge: n.Bridge, MTU: n.MTU,
	}
	if agent, err := api.Fetch(); err != nil {
		s.agentErr = err
	} else {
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
	if err == nil {
		s.MTU, err = inv.Node.PodMTU(n.MTU, bridge)
	}
	return s, err
}

func (t *tool) status(inv *inventory.Inventory) error {
	s, err := readStatus(inv)
	if err != nil {
		return err
	}
	if t.json {
		return t.printJSON(s)
	}
	line := func(label string, value any) { t.printf("%15s: %v", label, value) }
	if s.Cluster != nil {
		lines, _ := s.Cluster.Topic("")
		printLines(t.stdout, append(lines, "")...)
		line("Service", "plugin")
	} else {
		line("Version", s.Version)
	}
	line("Installed", cmp.Or(s.Installed, "no"))
	line("Configuration", cmp.Or(s.Configuration, "none that works in "+inv.Conf+"; run weave doctor"))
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
	if inv.Settings.Cluster && errors.Is(s.agentErr, api.ErrNoAgent) {
		line("Agent", "not running; run weave doctor")
	} else if inv.Settings.Cluster {
		line("Agent", s.agentErr)
	}
	return nil
}
