// Package flannel recognises what flannel leaves on a host, for the agent to remove and the doctor to report.
package flannel

import (
	"slices"
	"strings"

	"weave-cni/netutil"
)

// SubnetFile is how its daemon tells its plugin the node's subnet.
const SubnetFile = "/run/flannel/subnet.env"

// Links picks its tunnels.
func Links(links []netutil.Link) []netutil.Link {
	return slices.DeleteFunc(slices.Clone(links), func(link netutil.Link) bool {
		return !slices.Contains([]string{"flannel.1", "flannel-v6.1", "flannel0", "flannel-wg"}, link.Name)
	})
}

// Chains returns its chains in a table.
func Chains(table netutil.Table) []string {
	return slices.DeleteFunc(table.Chains(), func(chain string) bool { return chain != "FLANNEL-FWD" && chain != "FLANNEL-POSTRTG" })
}

// RemovalCommands delete those, and the jumps to them.
func RemovalCommands(table netutil.Table) (commands []string) {
	for _, chain := range Chains(table) {
		for _, line := range table.Lines {
			if rule, isRule := strings.CutPrefix(line, "-A "); isRule && strings.HasSuffix(rule, " -j "+chain) {
				commands = append(commands, "-D "+rule)
			}
		}
		commands = append(commands, "-F "+chain, "-X "+chain)
	}
	return commands
}
