package cli

import (
	"cmp"
	"errors"
	"flag"
	"os"
	"strings"

	"weave-cni/internal/doctor"
	"weave-cni/internal/install"
	"weave-cni/internal/inventory"
	"weave-cni/ipam"
)

func installCommand() command {
	return command{"install", "Install or upgrade the plugin and its configuration", "", `
It can be run again at any time, also under running pods. An edited configuration is kept.

Examples:
  weave install
  weave install --range 10.32.0.0/12,fd00:32::/64 --exclusive
  weave install --bin-dir /home/kubernetes/bin --conf-dir /etc/kubernetes/cni/net.d
`, func(flags *flag.FlagSet) func(*invocation) error {
		var o install.Options
		flags.Func("range", "the pods' addresses, a `CIDR` or one per family (default IPALLOC_RANGE, else the node's, else 10.32.0.0/12)",
			func(text string) error {
				o.Range = text
				_, err := ipam.ParsePools(text)
				return err
			})
		flags.BoolVar(&o.Exclusive, "exclusive", false, "rename other networks' configurations aside")
		return func(in *invocation) error {
			o.Dirs, o.Range = in.Dirs, cmp.Or(o.Range, strings.TrimSpace(os.Getenv("IPALLOC_RANGE")))
			return in.withInventory(func(inv *inventory.Inventory) error {
				outcome, err := install.Install(o)
				if err == nil {
					outcome.Warnings = append(outcome.Warnings, in.obstacles(inv, o.Range != "")...)
				}
				return in.tell(outcome, err)
			})
		}
	}}
}

// obstacles returns what on this node will keep a fresh install from working as asked.
func (in *invocation) obstacles(before *inventory.Inventory, rangeGiven bool) (warnings []string) {
	inv, err := inventory.Take(before.Node, in.Dirs)
	if err != nil {
		return []string{err.Error()}
	}
	if rangeGiven && inv.NamesItsRange() {
		warnings = append(warnings, "the range has no effect while "+inv.Ours.Path+" names its own")
	}
	for _, f := range doctor.Surroundings(inv, in.program) {
		warnings = append(warnings, f.Cause+"; "+f.Remedy)
	}
	return warnings
}

func uninstallCommand() command {
	return command{"uninstall", "Remove our files, links and rules", "", `
It restores what install --exclusive moved, and leaves everything else alone.

Examples:
  weave uninstall
  weave uninstall --force
`, func(flags *flag.FlagSet) func(*invocation) error {
		force := flags.Bool("force", false, "go ahead while pods are attached, and cut them off")
		return func(in *invocation) error {
			return in.withInventory(func(inv *inventory.Inventory) error { return in.tell(install.Uninstall(inv, *force)) })
		}
	}}
}

// tell prints what was done, also if a later step failed.
func (in *invocation) tell(outcome install.Outcome, err error) error {
	if in.json {
		told := struct {
			install.Outcome
			Error string `json:"error,omitempty"`
		}{Outcome: outcome}
		if err != nil {
			told.Error = err.Error()
		}
		return errors.Join(err, in.printJSON(told))
	}
	for _, change := range outcome.Changes {
		in.say("%s", change)
	}
	if err == nil && len(outcome.Changes) == 0 {
		in.say("nothing to change")
	}
	for _, warning := range outcome.Warnings {
		printLine(in.stderr, "warning: "+warning)
	}
	return err
}
