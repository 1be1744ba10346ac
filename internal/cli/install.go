package cli

import (
	"cmp"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"weave-cni/internal/doctor"
	"weave-cni/internal/install"
	"weave-cni/internal/inventory"
	"weave-cni/ipam"
)

func (t *tool) installCommand() *cobra.Command {
	var o install.Options
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install or upgrade the plugin and its configuration",
		Long: `It is safe to run again at any time, even while pods are running. An edited configuration is kept.
With no flags it installs in the running runtime's directories, and in the default ones, where ctr, nerdctl and Podman look.`,
		Example: `weave install
weave install --range 10.32.0.0/12,fd00:32::/64 --exclusive
weave install --bin-dir /home/kubernetes/bin --conf-dir /etc/kubernetes/cni/net.d`,
		RunE: t.withInventory(func(inv *inventory.Inventory) error { return t.install(inv, o) }),
	}
	const rangeUsage = "the pods' addresses, a `CIDR` or one per family (default IPALLOC_RANGE, else the node's, else 10.32.0.0/12)"
	cmd.Flags().Func("range", rangeUsage, func(text string) error {
		o.Range = text
		_, err := ipam.ParsePools(text)
		return err
	})
	cmd.Flags().BoolVar(&o.Exclusive, "exclusive", false, "disable other networks' configurations by renaming them")
	return cmd
}

func (t *tool) install(inv *inventory.Inventory, o install.Options) error {
	o.Dirs, o.Also = install.ChooseDirs(t.given, inv.Runtimes)
	o.Range = cmp.Or(o.Range, strings.TrimSpace(os.Getenv("IPALLOC_RANGE")))
	outcome, err := install.Install(o)
	if err == nil {
		outcome.Warnings = append(outcome.Warnings, t.installWarnings(inv, o)...)
	}
	return t.printOutcome(outcome, err)
}

// installWarnings takes a new inventory, and lists what will keep the install from working.
func (t *tool) installWarnings(before *inventory.Inventory, o install.Options) (warnings []string) {
	inv, err := inventory.Take(before.Node, o.Dirs)
	if err != nil {
		return []string{err.Error()}
	}
	if o.Range != "" && inv.ConfigSetsRange() {
		warnings = append(warnings, "the range has no effect, since "+inv.Ours.Path+" sets its own range")
	}
	for _, f := range doctor.CheckSurroundings(inv, t.program) {
		warnings = append(warnings, f.Cause+"; "+f.Remedy)
	}
	return warnings
}

func (t *tool) uninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "uninstall",
		Short:   "Remove our files, links and rules",
		Long:    "It restores the configurations that install --exclusive renamed, and leaves everything else alone.",
		Example: "weave uninstall\nweave uninstall --force",
	}
	force := cmd.Flags().Bool("force", false, "uninstall even while pods are attached; they lose their network")
	cmd.RunE = t.withInventory(func(inv *inventory.Inventory) error { return t.printOutcome(install.Uninstall(inv, *force)) })
	return cmd
}

// printOutcome prints the changes that were made, even if a later step failed, and returns that step's error.
func (t *tool) printOutcome(outcome install.Outcome, err error) error {
	if t.json {
		result := struct {
			install.Outcome
			Error string `json:"error,omitempty"`
		}{Outcome: outcome}
		if err != nil {
			result.Error = err.Error()
		}
		return errors.Join(err, t.printJSON(result))
	}
	printLines(t.stdout, outcome.Changes...)
	if err == nil && len(outcome.Changes) == 0 {
		t.printf("nothing to change")
	}
	for _, warning := range outcome.Warnings {
		printLines(t.stderr, "warning: "+warning)
	}
	return err
}
